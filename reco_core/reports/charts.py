"""Three kinds of chart, laid out here and drawn by the templates. All their text stays text."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

Numbers = Sequence[float] | np.ndarray
Tick = tuple[float, str]

COLOURS = 8
"""How many the style sheet numbers. Lines past them are dashed."""


class Bar(NamedTuple):
    label: str
    value: float
    text: str
    interval: float = 0.0
    colour: int = 0


@dataclasses.dataclass(frozen=True)
class Bars:
    """Horizontal, from zero, so that labels of any length and script fit."""

    kind: ClassVar[str] = "bars"
    title: str
    bars: Sequence[Bar]
    note: str = ""

    def percent(self, value: float) -> str:
        most = max(bar.value + bar.interval for bar in self.bars) or 1
        return f"{100 * max(value, 0) / most:.2f}%"


@dataclasses.dataclass(frozen=True)
class Heat:
    """A table whose cells are shaded from 0 to 1."""

    kind: ClassVar[str] = "heat"
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: np.ndarray
    shades: np.ndarray
    form: str
    note: str = ""


class Series(NamedTuple):
    name: str
    x: Numbers
    y: Numbers
    colour: int = 0
    width: float = 0.0
    """Of its columns, in units of x; 0 draws a line."""
    intervals: Numbers | None = None
    marked: int | None = None
    """The place of a point to ring."""


class Mark(NamedTuple):
    """One point of a series, in percent of the plot from its top left."""

    x: float
    y: float
    whisker: tuple[float, float] | None
    text: str


@dataclasses.dataclass(frozen=True)
class Plot:
    """Lines and columns on two axes. A log axis leaves out what is not positive."""

    kind: ClassVar[str] = "plot"
    title: str
    series: Sequence[Series]
    x_label: str = ""
    x_ticks: Sequence[Tick] | None = None
    """Default: round whole numbers."""
    log: bool = False
    note: str = ""

    @property
    def legend(self) -> list[Series]:
        return [series for series in self.series if series.name and len(series.x)]

    def layout(self) -> tuple[list[Tick], list[Tick], list[tuple[Series, float, list[Mark]]]]:
        """In percent: the x ticks, the y ticks, and each series with its width and marks."""
        xs = np.concatenate([series.x for series in self.series])
        low, high = xs.min(), xs.max()
        x_ticks = self.x_ticks or [
            (x, f"{x:,.0f}") for x in round_ticks(low, high, least_step=1) if low <= x <= high
        ]
        pad = max(0.7 * max(series.width for series in self.series), (high - low) / 30) or 1
        ends = [low, high, *(x for x, _ in x_ticks)]
        across = _scale(min(ends) - pad, max(ends) + pad, 0, 100)
        y_ticks = self._y_ticks()
        up = _scale(y_ticks[0][0], y_ticks[-1][0], 100, 0)
        drawn = [
            (series, round(across(series.width) - across(0), 2), self._marks(series, across, up))
            for series in self.series
        ]
        return [(across(x), t) for x, t in x_ticks], [(up(y), t) for y, t in y_ticks], drawn

    def _marks(
        self, series: Series, across: Callable[[float], float], up: Callable[[float], float]
    ) -> list[Mark]:
        marks = []
        for place, (x, y) in enumerate(zip(series.x, series.y, strict=True)):
            if self.log and y <= 0:
                continue
            gap = None if series.intervals is None else series.intervals[place]
            whisker = None if gap is None else (up(max(y - gap, 0)), up(y + gap))
            text = f"{y:,.0f}" if abs(y) >= 1000 else f"{y:.4g}"
            marks.append(Mark(across(x), up(math.log10(y) if self.log else y), whisker, text))
        return marks

    def _y_ticks(self) -> list[Tick]:
        ys = np.concatenate(
            [np.add(one.y, 0 if one.intervals is None else one.intervals) for one in self.series]
        )
        if self.log:
            low, high = np.log10([ys[ys > 0].min() / 2, ys.max()])
            return [(y, f"1e{y}") for y in range(math.floor(low), math.ceil(high) + 1)]
        columns = any(series.width for series in self.series)
        ticks = round_ticks(0 if columns else ys.min(), ys.max(), least_step=ys.dtype.kind == "i")
        return [(y, f"{y / 1000:,.6g}k" if y and ticks[-1] >= 1e5 else f"{y:,.6g}") for y in ticks]


def round_ticks(low: float, high: float, *, least_step: float = 0) -> list[float]:
    """About five round numbers that enclose the range.

    >>> round_ticks(0.31, 0.47), round_ticks(1, 2, least_step=1)
    ([0.3, 0.35, 0.4, 0.45, 0.5], [1.0, 2.0])
    """
    rough = max((high - low) / 5, least_step, 1e-4 * max(abs(high), 1e-6))
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(m * power for m in (1, 2, 5, 10) if m * power >= rough)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return [round(n * step, 12) for n in range(first, last + 1)]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(float(start + (value - low) / (high - low) * (end - start)), 2)
