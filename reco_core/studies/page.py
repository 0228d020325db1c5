"""A study's report."""

import collections
import math
from typing import TYPE_CHECKING

from reco_core.reports import performance
from reco_core.reports.charts import COLOURS, Bar, Bars, Plot, Series
from reco_core.reports.figures import PART_NAMES, metric_name
from reco_core.reports.insight import insight_cards
from reco_core.reports.page import Card, Section, Tile, render
from reco_core.reports.shape import data_section
from reco_core.studies.plan import pairs
from reco_core.studies.results import Result
from reco_core.studies.tables import p_text, tables_of

if TYPE_CHECKING:
    from reco_core.studies.comparison import Comparison


def render_study(study: "Comparison") -> str:
    recipe, count = study.featured.recipe, len(study.results)
    sweeps = [
        plot
        for result in study.results
        for setting in result.chosen.swept
        if (plot := _sweep(study, result, setting))
    ]
    sections = [
        _results(study),
        Section("Sweeps", sweeps),
        Section("By period", _periods(study)),
        Section(f"What {recipe.model} has learned", insight_cards(study.featured)),
        Section("Training", _training(study)),
        data_section(recipe),
        Section("Tables", tables_of(study)),
    ]
    title = f"{count} models" if count > 1 else study.results[0].label
    return render(title, recipe.dataset, " ".join(study.sentences[:2]), sections, study.alerts)


def _results(study: "Comparison") -> Section:
    metric, figures = study.options.metric, study.figures
    leader = max(figures, key=lambda label: figures[label].get(metric, -1))
    tiles = [Tile(f"Best by {metric_name(metric)}", leader)]
    if metric in figures[leader]:
        value, interval = figures[leader][metric], figures[leader][f"{metric}_interval"]
        tiles.append(Tile(metric_name(metric), f"{value:.4f}", f"±{interval:.4f}"))
    if verdict := study.verdicts[metric].get(leader):
        tiles.append(Tile(f"Lead over {verdict.rival}", f"{verdict.difference.mean:+.4f}"))
        tiles.append(Tile("p of that lead", p_text(verdict.p), "paired, with Holm's correction"))
    group = next(keys for keys in study.groups.values() if metric in keys)
    keys = [metric, *group, "repeat_ndcg@10", "new_ndcg@10"]
    charts = [performance.ranking(key, figures, leader) for key in dict.fromkeys(keys)]
    return Section("Results", [c for c in charts if c.bars], tiles, study.sentences[2:])


def _periods(study: "Comparison") -> list[Card]:
    """The DPVP paper's Figures 4 and 5. Of many models, the best are drawn."""
    metric, figures = study.options.metric, study.figures
    best = sorted(figures, key=lambda label: -figures[label].get(metric, -1))[:COLOURS]
    groups = {label: one for label, one in study.period_figures.items() if one and label in best}
    keys = next(keys for keys in study.groups.values() if metric in keys)
    return [
        performance.period_columns(groups, key)
        for key in keys
        if groups and key in figures[best[0]]
    ]


def _sweep(study: "Comparison", result: Result, setting: str) -> Plot | None:
    """Along one setting, with the other swept ones at their chosen values."""
    metric = study.options.metric
    others = {name: value for name, value in result.chosen.swept.items() if name != setting}
    line = [(t, record) for t, record in result.trials if others.items() <= t.swept.items()]
    series = []
    for colour, (part, name) in enumerate(sorted(PART_NAMES.items(), reverse=True)):
        if all(metric in record.metrics[part] for _, record in line):
            y = [record.metrics[part][metric] for _, record in line]
            marked = [t for t, _ in line].index(result.chosen) if part == "valid" else None
            series.append(Series(name.capitalize(), range(len(y)), y, colour, marked=marked))
    if not series:
        return None
    ticks = [(place, str(trial.swept[setting])) for place, (trial, _) in enumerate(line)]
    note = f"The ringed value was chosen{', with ' * bool(others)}{' '.join(pairs(others))}."
    title = f"{result.label}: {metric_name(metric)} by {setting}"
    return Plot(title, series, setting, ticks, note=note)


def _training(study: "Comparison") -> list[Card]:
    trained = [result for result in study.results if not math.isnan(result.seconds)]
    curves: dict[str, list[Series]] = collections.defaultdict(list)
    for result in trained:
        colour = study.results.index(result)
        *_, last = performance.stages_of(result.seeds[0].epochs).values()
        if curve := performance.validation_curve(result.label, last, colour):
            curves[curve[0]].append(curve[1])
    note = "Each model's last stage, with the first seed. The ringed epoch's weights are kept."
    cards: list[Card] = [Plot(title, lines, "epoch", note=note) for title, lines in curves.items()]
    bars = [Bar(result.label, result.seconds, f"{result.seconds:,.1f}") for result in trained]
    return [*cards, Bars("Seconds of training steps, for one seed", bars)] if bars else []
