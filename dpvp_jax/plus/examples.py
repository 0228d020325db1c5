"""The graph of a log, and training examples that cannot see their targets.

An example is an order, predicted from its user's orders up to a random earlier time. Its atlas
and menus come from the users of the other folds, and the stores' activity from before the order.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from dpvp_jax.plus.atlas import MENU, Atlas, CoOrders, activity_at, atlas_of, menus_of
from dpvp_jax.plus.config import MOST_EXAMPLES
from dpvp_jax.plus.history import History, first_visits, summarise
from reco_core.data import periods, ragged
from reco_core.data.negatives import sample_chances
from reco_core.data.orders import Orders
from reco_core.models.base import Batch, Stage
from reco_core.ops.padding import pad_rows
from reco_core.ops.sparse import SparseMatrix

SNAPSHOTS = 24
"""How many times, spread evenly over the orders, the stores' activity is taken for training."""
LONGEST_HISTORY = 1024
"""Training reads at most this many of a user's earlier orders."""


class Graph(NamedTuple):
    """F folds, T snapshots and S stores. To recommend, there is one fold and one snapshot."""

    atlas: Atlas
    """Each table has a first axis of F."""
    activity: Any
    """float32 [T, S, 6]."""
    menus: SparseMatrix | None
    """A stack of F matrices [S, items]."""
    links: Any
    """With `hops`: all visits [users, S], and each fold's `CoOrders`."""
    end: Any = None
    """To recommend: the int32 minute of the log's `present`."""
    menu_items: Any = None
    """To explain: `menus` as int32 [S, MENU] items, -1 on padding, and their float32 weights."""
    priors: Any = None
    """To train: float32 [2], the precisions of the embeddings and the layers over the targets."""
    chance: Any = None
    """To sample the stores: float32 [2, S], each one's chance of a draw, and their running sum."""


class Examples(NamedTuple):
    """B orders of one fold."""

    fold: Any
    history: History
    when: Any
    snapshot: Any
    store: Any
    where: Any


def serving_graph(config: Any, log: Orders) -> Graph:
    """The graph of everyone's orders."""
    menus = menus_of(log) if config.dishes else None
    graph = _graph(config, [log], [menus], activity_at(log, np.array([log.present + 1])))
    if menus is not None:
        sold, shape = menus.tocoo(), (len(log.stores), MENU)
        items = ragged.table(sold.row, sold.col.astype(np.int32), shape, -1)
        graph = graph._replace(menu_items=(items, ragged.table(sold.row, sold.data, shape, 0)))
    return graph._replace(end=np.int32(log.present // 60))


def training_stage(config: Any, log: Orders) -> Stage:
    """The targets are the orders whose user had been to at least 1 and at most `slots` stores."""
    first, visited = log.user_starts[log.user], ragged.starts_of(first_visits(log))
    fits = visited[:-1] - visited[first] <= config.slots
    targets = np.flatnonzero((log.time > log.time[first]) & fits)
    if not len(targets):
        # Nobody came back. One masked example gives the weights their shapes and first values.
        targets = np.array([0])
    fold = log.user % config.folds
    others = [log.select((fold != k) | (config.folds == 1)) for k in range(config.folds)]
    menus = [menus_of(part) if config.dishes else None for part in others]
    cuts = np.quantile(log.time[targets], np.arange(SNAPSHOTS) / SNAPSHOTS, method="lower")
    graph = _graph(config, others, menus, activity_at(log, cuts))
    priors = np.array([config.embedding_prior, config.layer_prior], dtype=np.float32)
    graph = graph._replace(priors=priors / len(targets))
    if len(log.stores) > config.candidates:
        chance = draw_chances(log, config.candidates)
        graph = graph._replace(chance=np.stack([chance, np.cumsum(chance)], dtype=np.float32))
    sampler = _Sampler(
        config, log, cuts, [targets[fold[targets] == k] for k in range(config.folds)]
    )
    return Stage("dpvp_plus", sampler.epoch, len(sampler.plan), graph=graph, schedule="cosine")


def draw_chances(log: Orders, draws: int) -> np.ndarray:
    """[S] values in (0, 1] that add up to `draws`, and grow with a store's customers."""
    return sample_chances(log.counts("user", "store").sign().sum(axis=0), draws)


def _graph(config: Any, logs: list[Orders], menus: list[Any], activity: np.ndarray) -> Graph:
    atlases = [atlas_of(log, rank=config.rank, areas=config.areas) for log in logs]
    links = None
    if config.hops:
        visits = [log.counts("user", "store").sign() for log in logs]
        links = (
            SparseMatrix.of(sum(visits[1:], visits[0]).sign()),
            _stacked([CoOrders.of(v) for v in visits]),
        )
    dishes = SparseMatrix.stack(menus) if config.dishes else None
    return Graph(_stacked(atlases), activity, dishes, links)


def _stacked(folds: list[Any]) -> Any:
    return jax.tree.map(lambda *tables: np.stack(tables), *folds)


class _Sampler:
    """Cuts the target orders of each fold into batches of one shape."""

    def __init__(
        self, config: Any, log: Orders, cuts: np.ndarray, targets: list[np.ndarray]
    ) -> None:
        self.config, self.log, self.cuts, self.targets = config, log, cuts, targets
        kept = min(1.0, MOST_EXAMPLES / sum(map(len, targets)))
        self.plan = [
            (fold, first)
            for fold, orders in enumerate(targets)
            for first in range(0, int(np.ceil(len(orders) * kept)), config.batch_size)
        ]
        # Users are laid end to end on one axis of time, so that one search finds any user's cut.
        self.axis = log.user * (log.end - log.time.min() + 1) + log.time

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        shuffled = [rng.permutation(orders) for orders in self.targets]
        for step in rng.permutation(len(self.plan)):
            fold, first = self.plan[step]
            orders = shuffled[fold][first : first + self.config.batch_size]
            yield Batch(self._examples(fold, orders, rng), len(orders))

    def _examples(self, fold: int, orders: np.ndarray, rng: np.random.Generator) -> Examples:
        config, log = self.config, self.log
        real = np.arange(config.batch_size) < len(orders)
        orders = pad_rows(orders, config.batch_size, orders[0])
        time, first = log.time[orders], log.user_starts[log.user[orders]]
        longest = np.minimum(time - log.time[first], config.horizon_days * periods.DAY)
        lag = (rng.random(len(orders)) * longest).astype(np.int64)
        end = np.searchsorted(self.axis, self.axis[orders] - lag)
        where, end = real & (end > first), np.maximum(end, first + 1)
        first = np.maximum(first, end - LONGEST_HISTORY)
        return Examples(
            np.int32(fold),
            summarise(log, first, end, dishes=config.dishes, slots=config.slots),
            periods.minutes(time),
            (np.searchsorted(self.cuts, time, side="right") - 1).astype(np.int32),
            log.store[orders],
            where,
        )
