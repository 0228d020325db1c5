"""Pictures of figures and learning curves, for one run or many."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reco_core.reports.charts import COLOURS, Bar, Bars, Plot, Series
from reco_core.reports.figures import metric_name

Figures = Mapping[str, Mapping[str, float]]
Epochs = Sequence[Mapping[str, Any]]

_GREY = COLOURS - 1


def ranking(key: str, figures: Figures, highlight: str) -> Bars:
    """The models that have that figure, best first, with their intervals."""
    bars = [
        Bar(name, one[key], f"{one[key]:.4f}", one[f"{key}_interval"], _GREY * (name != highlight))
        for name, one in figures.items()
        if key in one
    ]
    return Bars(metric_name(key), sorted(bars, key=lambda bar: -bar.value))


def period_columns(groups: Mapping[str, Figures], key: str) -> Plot:
    """For each period, a column of that figure for each group."""
    names = list(next(iter(groups.values())))
    width, series = 0.8 / len(groups), []
    for place, (group, periods) in enumerate(groups.items()):
        here = {n: periods[name] for n, name in enumerate(names) if key in periods[name]}
        x = np.array(list(here)) + (place + 0.5) * width - 0.4
        y, gaps = ([one[key + end] for one in here.values()] for end in ("", "_interval"))
        series.append(Series(group, x, y, place, 0.9 * width, gaps))
    ticks = [(place, name.capitalize()) for place, name in enumerate(names)]
    return Plot(f"{metric_name(key)} by period", series, x_ticks=ticks)


def stages_of(epochs: Epochs) -> dict[str, Epochs]:
    names = dict.fromkeys(line["stage"] for line in epochs)
    return {name: [line for line in epochs if line["stage"] == name] for name in names}


def validation_curve(name: str, stage: Epochs, colour: int) -> tuple[str, Series] | None:
    """The name of the figure that a stage watched, and its curve with the best epoch marked."""
    key = next((key for key in stage[0] if key.startswith("valid_")), None)
    if key is None:
        return None
    x, y = [line["epoch"] for line in stage], [line[key] for line in stage]
    title = f"Validation {metric_name(key.removeprefix('valid_'))}"
    return title, Series(name, x, y, colour, marked=int(np.argmax(y)))


def learning_curves(epochs: Epochs) -> list[Plot]:
    plots, stages = [], stages_of(epochs)
    for name, stage in stages.items():
        suffix = f": {name}" * (len(stages) > 1)
        loss = Series("", [line["epoch"] for line in stage], [line["loss"] for line in stage])
        seconds = sum(line["train_seconds"] for line in stage)
        note = f"{sum(line['steps'] for line in stage):,} steps in {seconds:,.1f} s."
        plots.append(Plot(f"Training loss{suffix}", [loss], "epoch", note=note))
        if curve := validation_curve("", stage, colour=1):
            note = "The ringed epoch's weights are kept."
            plots.append(Plot(curve[0] + suffix, [curve[1]], "epoch", note=note))
    return plots
