"""The tables that a study prints."""

import math
from typing import TYPE_CHECKING

from reco_core.data.periods import PERIODS
from reco_core.reports.figures import PART_NAMES, group_tables, metric_name
from reco_core.reports.tables import Cell, Table, figure_table
from reco_core.studies.plan import pairs

if TYPE_CHECKING:
    from reco_core.studies.comparison import Comparison

_STAR = "A star marks a lead over the runner-up with p < 0.05, after Holm's correction."


def tables_of(study: "Comparison") -> list[Table]:
    note = _STAR if len(study.results) > 1 else ""
    tables = group_tables(study.groups, study.figures, note)
    tables += [_periods(study), _tests(study), _training(study), _sweep(study)]
    return [table for table in tables if table.rows and len(table.header) > 1]


def _periods(study: "Comparison") -> Table:
    metric = study.options.metric
    figures = {
        label: {
            period + suffix: one[metric + suffix]
            for period, one in periods.items()
            for suffix in ("", "_interval")
            if metric in one
        }
        for label, periods in study.period_figures.items()
    }
    columns = {period: period.capitalize() for period in PERIODS}
    return figure_table(f"{metric_name(metric)} by period", columns, figures)


def _tests(study: "Comparison") -> Table:
    rows = []
    for label, (rival, gap, corrected) in study.verdicts[study.options.metric].items():
        difference = Cell(f"{gap.mean:+.4f}", _shown("±{:.4f}", gap.interval))
        rest = f"{gap.targets:,}", p_text(gap.p), p_text(corrected)
        rows.append([Cell(label), Cell(rival), difference, *map(Cell, rest)])
    return Table(
        f"{metric_name(study.options.metric)} against the best rival",
        ["Model", "Rival", "Difference", "Targets", "p", "Holm p"],
        rows,
        "Paired t-tests on the targets that both were measured on, with users as the unit.",
    )


def _training(study: "Comparison") -> Table:
    metric, rows = study.options.metric, []
    for result in study.results:
        cells = (
            result.label,
            str(len(result.seeds)),
            _shown("{:.4f}", study.figures[result.label].get(f"{metric}_seed_sd")),
            _shown("{:.3g}", result.epochs or None),
            _shown("{:,.1f}", result.seconds),
            " ".join(pairs(result.chosen.settings)),
        )
        rows.append([Cell(text) for text in cells])
    return Table(
        "Training",
        ["Model", "Seeds", f"SD of {metric_name(metric)}", "Epochs", "Seconds", "Settings"],
        rows,
        "Seconds are those of one seed's training steps, with compilation; building graphs and "
        "validating are not counted.",
    )


def _sweep(study: "Comparison") -> Table:
    metric, parts = study.options.metric, list(dict.fromkeys(["valid", study.part]))
    rows = []
    for result in study.results:
        for trial, record in result.trials:
            chosen = trial is result.chosen
            point = Cell(" ".join(pairs(trial.swept)), "chosen" * chosen, chosen)
            figures = [_shown("{:.4f}", record.metrics[part].get(metric)) for part in parts]
            cells = map(Cell, [*figures, _shown("{:,.1f}", record.seconds)])
            rows.append([Cell(result.label), point, *cells])
    return Table(
        f"Sweep: {metric_name(metric)}",
        ["Model", "Settings", *(PART_NAMES[part].capitalize() for part in parts), "Seconds"],
        rows,
        "With the first seed. The choice is made on validation alone.",
    )


def _shown(form: str, value: float | None) -> str:
    return "" if value is None or math.isnan(value) else form.format(value)


def p_text(value: float) -> str:
    return "< 0.0001" if value < 1e-4 else f"{value:.4f}"
