"""Pictures of the data alone."""

import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.reports.charts import Bar, Bars, Heat, Plot, Series
from reco_core.reports.page import Card, Section, Tile
from reco_core.run import Recipe

PERIOD_NAMES = [period.capitalize() for period in periods.PERIODS]
_MOST_COLUMNS = 90
_LONG_TAIL = 30
_FAVOURITES = 10
_TYPICAL = 3


def data_section(recipe: Recipe) -> Section:
    log, catalogue = recipe.dataset.orders, recipe.task.catalogue
    tiles = [
        Tile("Orders" if catalogue == "store" else "Baskets", f"{len(log):,}"),
        Tile("Users", f"{len(log.users):,}", f"{len(log) / len(log.users):.1f} orders each"),
    ]
    cards: list[Card] = []
    if log.clock != "position" and recipe.dataset.negatives is None:
        cards.append(_calendar(recipe))
    if log.clock == "time":
        cards.append(_hours(log))
    cards.append(_histogram("Users by their number of orders", "orders", np.diff(log.user_starts)))
    if log.stores:
        tiles.append(Tile("Stores", f"{len(log.stores):,}"))
        cards.append(_favourites(log, "store"))
    if log.items:
        tiles.append(
            Tile("Items", f"{len(log.items):,}", f"{len(log.item) / len(log):.1f} an order")
        )
        cards.append(_favourites(log, "item"))
        cards.append(_histogram("Orders by their number of items", "items", np.diff(log.starts)))
    return Section("The data", cards, tiles, recipe.dataset.notes)


def period_counts(log: Orders, entity: Entity) -> np.ndarray:
    """int [stores or items, 4]: the orders that each is in, by period."""
    period = periods.period_of(log.hour)
    rows, period = (log.item, period[log.line_order]) if entity == "item" else (log.store, period)
    size = len(log.vocabulary(entity))
    return np.bincount(rows * 4 + period, minlength=size * 4).reshape(size, 4)


def typical(counts: np.ndarray) -> list[int]:
    """For each period, the rows that are ordered then most in excess of their usual share."""
    excess = counts - np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    best = np.argsort(-excess, axis=0, kind="stable")[:_TYPICAL]
    return [row for row in dict.fromkeys(best.T.ravel().tolist()) if counts[row].any()]


def shares_by_period(log: Orders, entity: Entity, counts: np.ndarray, rows: list[int]) -> Heat:
    shares = counts[rows] / counts[rows].sum(axis=1, keepdims=True)
    return Heat(
        f"When {entity}s are ordered",
        log.vocabulary(entity).labels[rows].tolist(),
        PERIOD_NAMES,
        shares,
        shares / shares.max(),
        "{:.0%}",
        f"The share of each {entity}'s orders, for those most typical of each period.",
    )


def _calendar(recipe: Recipe) -> Plot:
    """A long log has several days to a column, counted back from each part's end."""
    day = recipe.dataset.orders.time // periods.DAY
    first, daily = int(day.min()), np.bincount(day - day.min())
    test_cut = len(daily) - (recipe.options.test_days or 0)
    cuts = 0, test_cut - (recipe.options.valid_days or 0), test_cut, len(daily)
    span, series = -(-len(daily) // _MOST_COLUMNS), []
    for part, name in enumerate(("Training", "Validation", "Test")):
        ends = range(cuts[part + 1], cuts[part], -span)
        groups = [np.arange(max(end - span, cuts[part]), end) for end in ends]
        x, y = [days.mean() for days in groups], [daily[days].mean() for days in groups]
        series.append(Series(name, x, y, colour=part, width=0.8 * span))
    ticks = sorted({0, len(daily) // 2, len(daily) - 1})
    dates = [(x, str(np.datetime64(first + x, "D"))) for x in ticks]
    return Plot("Orders a day", series, x_ticks=dates)


def _hours(log: Orders) -> Plot:
    hours, counts = np.arange(24), np.bincount(log.hour, minlength=24)
    series = []
    for period, name in enumerate(PERIOD_NAMES):
        here = periods.period_of(hours) == period
        series.append(Series(name, hours[here], counts[here], colour=period, width=0.8))
    return Plot("Orders by hour", series, x_ticks=[(h, f"{h}:00") for h in (0, 5, 10, 15, 20)])


def _histogram(title: str, unit: str, sizes: np.ndarray) -> Plot:
    """Of the positive sizes. For a long tail, the bins double in width."""
    sizes = sizes[sizes > 0]
    if sizes.max() <= _LONG_TAIL:
        return Plot(title, [Series("", *np.unique(sizes, return_counts=True), width=0.8)], unit)
    counts = np.bincount(np.log2(sizes).astype(int))
    places = np.arange(len(counts))
    names = ["1", *(f"{2**n}-{2 ** (n + 1) - 1}" for n in places[1:])]
    ticks = list(enumerate(names))[:: -(-len(names) // 6)]
    return Plot(title, [Series("", places, counts, width=0.8)], unit, ticks)


def _favourites(log: Orders, entity: Entity) -> Bars:
    counts = np.bincount(log.item if entity == "item" else log.store)
    labels = log.vocabulary(entity).labels
    top = np.argsort(-counts, kind="stable")[:_FAVOURITES]
    bars = [Bar(labels[row], counts[row], f"{counts[row]:,}") for row in top]
    return Bars(f"The {entity}s in most orders", bars)
