"""The report of one run."""

from reco_core.evaluation.measure import caveats
from reco_core.evaluation.summary import Outcomes
from reco_core.reports import performance
from reco_core.reports.figures import (
    PART_NAMES,
    by_period,
    group_tables,
    metric_groups,
    metric_name,
)
from reco_core.reports.insight import insight_cards
from reco_core.reports.page import Card, Section, Tile, render
from reco_core.reports.shape import data_section
from reco_core.reports.tables import Cell, Table
from reco_core.run import Run
from reco_core.serving.scorer import Scorer


def render_run(run: Run, scorer: Scorer | None = None, *, pictures: bool = True) -> str:
    """`scorer` is the one that measured the run's last part. Without `pictures`, none is needed."""
    recipe, part = run.recipe, "test" if run.metrics["test"] else "valid"
    figures = {recipe.model: run.metrics[part]}
    figures |= {name: one[part] for name, one in run.metrics["baselines"].items()}
    groups = metric_groups(recipe.task.catalogue)
    sections = [
        _results(run, figures),
        Section("By period", _periods(run.outcomes[part])),
        Section("What the model has learned", insight_cards(run, scorer) if pictures else []),
        Section("Training", performance.learning_curves(run.epochs)),
        data_section(recipe),
        Section("All figures", [*group_tables(groups, figures), _settings(run)]),
    ]
    summary = (
        f"Figures are of {run.metrics[part]['targets']:,} {PART_NAMES[part]} targets, with 95% "
        f"intervals over users. Split: {recipe.split.description}."
    )
    return render(recipe.model, recipe.dataset, summary, sections)


def _results(run: Run, figures: performance.Figures) -> Section:
    model, (usual, *_) = run.recipe.model, metric_groups(run.recipe.task.catalogue).values()
    own = figures[model]
    tiles = [_tile(key, model, figures) for key in usual[:3]]
    tiles.append(Tile("Coverage@10", f"{own['coverage@10']:.1%}", "of the catalogue is offered"))
    tiles.append(Tile("Repeats", f"{own['repeat_share']:.1%}", "of what was ordered next"))
    keys = [*usual[:2], "repeat_ndcg@10", "new_ndcg@10"]
    cards = [performance.ranking(key, figures, model) for key in keys if key in own]
    return Section("Results", cards, tiles, caveats(own))


def _periods(outcomes: Outcomes) -> list[Card]:
    periods = by_period(outcomes)
    keys = ("hit@10", "ndcg@10") if periods else ()
    return [performance.period_columns({"": periods}, key) for key in keys]


def _tile(key: str, model: str, figures: performance.Figures) -> Tile:
    rival = max((name for name in figures if name != model), key=lambda name: figures[name][key])
    value = figures[model][key]
    return Tile(
        metric_name(key), f"{value:.4f}", f"{value - figures[rival][key]:+.4f} against {rival}"
    )


def _settings(run: Run) -> Table:
    rows = [
        [Cell(f"--{name}"), Cell(str(value)), Cell("", group.fields()[name].metadata["doc"])]
        for group in (run.recipe.options, run.recipe.config)
        for name, value in group.as_dict().items()
        if value is not None
    ]
    return Table("Settings", ["Flag", "Value", "Meaning"], rows)
