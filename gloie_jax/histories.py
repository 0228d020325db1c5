"""Users' recent baskets as packed tables, and the base of the models that read them."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gloie_jax.packing import Packed, Packer, Table, columns
from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.models.base import Index, Model, Stage
from reco_core.models.batching import shuffled_stage
from reco_core.settings import Config, default, setting

_CHUNK_LINES = 2**16
"""Tables are built for this many lines at a time, which bounds the temporary arrays."""
_SCORING_ROWS_PER_USER = 16


class Users(NamedTuple):
    baskets: Any
    """How many the history has."""
    real: Any


class Baskets(NamedTuple):
    user: Any
    age: Any
    """0 for the user's latest."""


class Nodes(NamedTuple):
    """A row for each item that a user has had."""

    user: Any
    item: Any
    times: Any
    """In how many of the baskets it is."""
    wanted: Any
    """1 if it is in the target basket."""


class Lines(NamedTuple):
    """A row for each item of each basket, by node and then by time."""

    node: Any
    basket: Any
    misses: Any
    """How many of the user's earlier baskets lack the item."""
    hits: Any
    """How many of them hold it."""


class Targets(NamedTuple):
    """A row for each item of the basket to predict. There are none when scoring."""

    user: Any
    item: Any


class Histories(NamedTuple):
    """Some users' tables on the host."""

    users: Users
    baskets: Baskets
    nodes: Nodes
    lines: Lines
    targets: Targets

    def tables(self) -> list[Table]:
        owners = (
            np.arange(len(self.users.real)),
            self.baskets.user,
            self.nodes.user,
            self.nodes.user[self.lines.node],
            self.targets.user,
        )
        return list(map(Table, owners, self))


def histories(log: Orders, first: np.ndarray, end: np.ndarray, *, targets: bool) -> Histories:
    """History i is the orders `first[i]:end[i]` of the log, and its target is order `end[i]`."""
    width = len(log.items)
    basket_user, order = ragged.spans(first, end)
    basket, position = ragged.members(log.starts, order)
    cell = basket_user[basket] * width + log.item[position]
    by_node = np.argsort(cell, kind="stable")
    cell, basket = cell[by_node], basket[by_node]
    opens = ragged.run_starts(cell)
    node, hits = np.cumsum(opens) - 1, ragged.places(cell)
    target_user, position = ragged.members(log.starts, end if targets else end[:0])
    wanted = np.isin(cell[opens], target_user * width + log.item[position])
    return Histories(
        Users(end - first, np.ones_like(end)),
        Baskets(basket_user, end[basket_user] - 1 - order),
        Nodes(cell[opens] // width, cell[opens] % width, np.bincount(node), wanted),
        Lines(node, basket, (order - first[basket_user])[basket] - hits, hits),
        Targets(target_user, log.item[position]),
    )


def spread(batch: Packed, values: jax.Array, onto: jax.Array) -> jax.Array:
    """`onto` [B, items], with each node's value in its user's row and its item's column."""
    nodes = columns(batch, Nodes)
    return onto.at[nodes.user, nodes.item].set(values, mode="drop")


def per_item(batch: Packed, values: jax.Array, items: int) -> jax.Array:
    """[B, items]: each node's value, and zero for the items that a user has not had."""
    return spread(batch, values, jnp.zeros((len(batch["Users"]), items), values.dtype))


def repeats_among(batch: Packed, picks: jax.Array, items: int, otherwise: Any) -> jax.Array:
    """int32 [B, K]: each pick that its user has had, and `otherwise` for the rest."""
    had = per_item(batch, columns(batch, Nodes).times > 0, items)
    return jnp.where(jnp.take_along_axis(had, picks, axis=1), picks, otherwise)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HistoryConfig(Config):
    batch_size: int = default(Config, "batch_size", 64)
    learning_rate: float = default(Config, "learning_rate", 1e-3)
    max_baskets: int = setting(50, "Most recent baskets of a user that the model reads.", low=1)
    max_lines: int = setting(
        1000, "Most order lines in those baskets. The latest basket is always read whole.", low=1
    )


class HistoryModel(Model):
    """A model of a user's recent baskets that learns to predict each training user's last."""

    config: HistoryConfig

    @nn.nowrap
    def tables(self, some: Histories) -> list[Table]:
        """What the model's batches hold."""
        return some.tables()

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> Packed:
        packer = self._packer(history, users, targets=False)
        return packer.pack(np.arange(len(users)), len(users), _SCORING_ROWS_PER_USER * len(users))

    @nn.nowrap
    def examples(self, log: Orders) -> Packer:
        """Users with a basket before their last; if there are none, everyone, with no history."""
        baskets = np.diff(log.user_starts)
        return self._packer(log, np.flatnonzero(baskets >= min(baskets.max(), 2)), targets=True)

    @nn.nowrap
    def stage(self, name: str, examples: Packer, **options: Any) -> Stage:
        """Random batches of the examples."""
        size = min(self.config.batch_size, len(examples))
        lengths = examples.usual_lengths(size)

        def build(rows: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> Packed:
            return examples.pack(rows[where], size, lengths)

        return shuffled_stage(name, len(examples), size, build, **options)

    @nn.nowrap
    def _packer(self, log: Orders, users: np.ndarray, *, targets: bool) -> Packer:
        end = log.user_starts[users + 1] - targets
        fitting = np.searchsorted(log.starts, log.starts[end] - self.config.max_lines)
        first = np.clip(fitting, end - self.config.max_baskets, end - 1)
        first = np.maximum(first, log.user_starts[users])
        chunk = np.cumsum(log.starts[end] - log.starts[first]) // _CHUNK_LINES
        cuts = [*np.flatnonzero(ragged.run_starts(chunk)), len(users)]
        return Packer(
            [
                self.tables(histories(log, first[start:stop], end[start:stop], targets=targets))
                for start, stop in itertools.pairwise(cuts)
            ]
        )
