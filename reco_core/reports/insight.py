"""The papers' pictures of what a model has learned, from a small, fixed sample of users."""

import numpy as np

from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.evaluation.evaluator import NEGATIVES, K
from reco_core.models.base import Model
from reco_core.reports import shape
from reco_core.reports.charts import Heat, Plot, Series, round_ticks
from reco_core.reports.page import Card
from reco_core.run import Run
from reco_core.serving.scorer import Scorer

_HOURS = np.array([8, 12, 18, 22])
"""When each period is asked about."""
_USERS = 128
_CELLS = 2**20
_BINS = 24


def insight_cards(run: Run, scorer: Scorer | None = None) -> list[Card]:
    """`scorer` saves building one. It is the one that measured the run's last part."""
    recipe = run.recipe
    stores = recipe.task.catalogue == "store"
    if not stores and recipe.task.models.model(recipe.model).diagnostics is Model.diagnostics:
        return []
    held = recipe.split.valid if recipe.split.test is None else recipe.split.test
    scorer = scorer or recipe.scorer(run.weights, held.crowd, held.history)
    users = np.unique(held.user)
    if not stores:
        users = _sample(scorer.history, users, int(np.clip(_CELLS // scorer.size, 8, _USERS)))
        inner = scorer.diagnostics(users, np.full(len(users), held.history.end))
        return [tweedie_plot(inner)] if "power" in inner else []
    users = _sample(scorer.history, users, _USERS)
    next_day = (held.history.end // periods.DAY + 1) * periods.DAY
    queries = np.repeat(users, len(_HOURS)), np.tile(next_day + 3600 * _HOURS, len(users))
    cards = _tastes(scorer, *queries)
    if type(scorer.model).diagnostics is not Model.diagnostics:
        gate = scorer.diagnostics(*queries).get("time_gate")
        cards += [] if gate is None else [_gate(gate)]
    return cards


def _sample(log: Orders, users: np.ndarray, size: int) -> np.ndarray:
    """Rows follow the ids' hashes, so the first ones are a fair sample on every process."""
    users = users[:size]
    return users[np.argsort(np.diff(log.user_starts)[users], kind="stable")]


def _tastes(scorer: Scorer, users: np.ndarray, times: np.ndarray) -> list[Card]:
    """The DPVP paper's Figures 2 and 6: when foods are ordered, and when their stores score."""
    log = scorer.history
    entity: Entity = "item" if log.items else "store"
    counts = shape.period_counts(log, entity)
    rows = shape.typical(counts)
    sellers = _sellers(log, rows) if log.items else [np.array([row]) for row in rows]
    stores = np.concatenate(sellers)
    scores = _scores(scorer, users, times, stores)
    note = "The mean over a sample of users" + " and each item's main stores" * bool(log.items)
    if not scorer.model.probabilities:
        scores -= scores.mean(axis=1, keepdims=True)
        note += ", less the mean of all these stores at that time"
    by_store = scores.reshape(-1, len(_HOURS), len(stores)).mean(axis=0).T
    ends = np.cumsum([len(own) for own in sellers])[:-1]
    means = np.stack([own.mean(axis=0) for own in np.split(by_store, ends)])
    lowest, spread = means.min(axis=1, keepdims=True), np.ptp(means, axis=1, keepdims=True)
    shares = shape.shares_by_period(log, entity, counts, rows)
    heat = Heat(
        f"Mean score by {entity} and period",
        shares.rows,
        shares.columns,
        means,
        (means - lowest) / np.maximum(spread, 0.01 * np.abs(means).max() + 1e-12),
        "{:.2%}" if scorer.model.probabilities else "{:+.3f}",
        f"{note}. Each row is shaded from its lowest to its highest.",
    )
    return [shares, heat]


def _sellers(log: Orders, items: list[int]) -> list[np.ndarray]:
    """For each item, the stores that sold it most."""
    sellers = []
    for item in items:
        stores, sales = np.unique(log.store[log.line_order[log.item == item]], return_counts=True)
        sellers.append(stores[np.argsort(-sales, kind="stable")[: NEGATIVES // len(items)]])
    return sellers


def _scores(scorer: Scorer, users: np.ndarray, times: np.ndarray, stores: np.ndarray) -> np.ndarray:
    """float [queries, stores], asked for in the shapes that measuring has already compiled."""
    candidates = np.tile(np.resize(stores, NEGATIVES + 1).astype(np.int32), (len(users), 1))
    if scorer.model.sampled_validation:
        scores = scorer.pairs(users, times, candidates)
    else:
        scores = np.asarray(scorer.rank(users, times, K, candidates=candidates).candidate_scores)
    return scores[:, : len(stores)].astype(float)


def _gate(weights: np.ndarray) -> Heat:
    means = weights.reshape(-1, len(_HOURS), len(periods.PERIODS)).mean(axis=0)
    return Heat(
        "Time gate",
        [f"Order at {hour}:00" for hour in _HOURS],
        shape.PERIOD_NAMES,
        means,
        means / max(means.max(), 1e-12),
        "{:.2f}",
        "The mean weight that the model gives to each period's past orders.",
    )


def tweedie_plot(inner: dict[str, np.ndarray]) -> Plot:
    """The GLOIE paper's Figure 2, with seeded draws from each entry's fitted distribution."""
    x, power, dispersion = inner["x"], float(inner["power"]), float(inner["dispersion"])
    mean = np.tile(inner["mean"].ravel().astype(float), max(_CELLS // x.size, 1))
    rng = np.random.default_rng(0)
    count = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    count, mean, draws = count[count > 0], mean[count > 0], len(count)
    scale = dispersion * (power - 1) * mean ** (power - 1)
    fitted = rng.gamma(count * (2 - power) / (power - 1), scale)
    ticks = round_ticks(0, float(x.max()))
    edges = np.linspace(0, ticks[-1], _BINS + 1)
    middles, width = (edges[1:] + edges[:-1]) / 2, edges[1]
    observed = np.histogram(x[x > 0], edges)[0] / x.size
    return Plot(
        "The decayed counts x, and the fitted Tweedie",
        [
            Series("Observed", middles, observed, width=0.85 * width),
            Series("Fitted", middles, np.histogram(fitted, edges)[0] / draws, colour=1),
        ],
        "x",
        [(tick, f"{tick:g}") for tick in ticks],
        log=True,
        note=f"Shares of all entries, for {len(x)} held-out users. Zeros are {(x == 0).mean():.1%} "
        f"of those observed and {1 - len(fitted) / draws:.1%} of those fitted. "
        f"Power {power:.3f}, dispersion {dispersion:.3g}.",
    )
