"""DPVP (Zhang et al., KDD 2023): dual period-varying preferences. Its ablations are settings."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from dpvp_jax.bpr import BprConfig, Pairs, bpr_stage
from dpvp_jax.gates import food_gate, split_food_sets, time_gate
from dpvp_jax.graphs import Level, PeriodGraphs, user_edges
from dpvp_jax.mlp import Mlp
from dpvp_jax.propagation import LevelGraph, Propagated, UserEdges, propagate_level, user_vectors
from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.errors import UserError, notices
from reco_core.models.base import Evidence, Index, Model, Stage
from reco_core.ops import mesh
from reco_core.ops.losses import bpr_loss
from reco_core.ops.sparse import SparseMatrix, propagate, take_rows
from reco_core.settings import setting

LEVELS = {
    "dual": (Level(("store",), ("user", "item")), Level(("item",), ("user", "store"))),
    "store": (Level(("store",), ("user", "item")),),
    "food": (Level(("item",), ("user", "store")),),
    "user_store": (Level(("store",), ("user",)),),
    "user_food": (Level(("item",), ("user",)),),
    "global": (Level(("store", "item"), ("user",)),),
}
_PAIRS_AT_ONCE = 2048
"""Scoring goes in pieces of this many pairs, which stay in the cache."""
_DENSE_ADVANTAGE = 32
"""A matrix product makes this many dot products in the time that gathering takes for one."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class DpvpConfig(BprConfig):
    layers: int = setting(2, "Layers of propagation.", low=1, high=8)
    foods: int = setting(10, "How many of a store's foods the food gate sees.", low=1, high=100)
    levels: str = setting(
        "dual", "Which graphs. A single level is twice as wide.", choices=tuple(LEVELS)
    )
    time_model: str = setting(
        "gate",
        "Period graphs and their gate, or the whole day alone, with or without a time input.",
        choices=("gate", "embedding", "none"),
    )
    time_unit: str = setting("hour", "What the time embedding tells.", choices=("hour", "period"))
    day_inputs: bool = setting(
        True, "Gives the MLP each whole-day vector too; false is Eq. 9 as printed."
    )


class Graphs(NamedTuple):
    levels: tuple[LevelGraph, ...]
    menus: Any
    """int32 [stores, N]: each store's most ordered foods, then -1."""
    user_means: tuple[SparseMatrix, ...] = ()
    """For each level, [users, hubs] in the whole-day graph."""


class Users(NamedTuple):
    rows: Any
    """int32 [B]."""
    edges: tuple[UserEdges, ...]
    """For each level."""


class Encoded(NamedTuple):
    levels: tuple[Propagated, ...]
    menus: jax.Array
    user_means: tuple[SparseMatrix, ...]
    store_days: jax.Array | None = None
    """[stores, hidden]: each store's whole-day vector after the MLP's first layer."""
    store_mixtures: jax.Array | None = None
    """[times * stores, d]: what the time gate makes of each store at each time."""
    foods: jax.Array | None = None
    """[G, d, foods]: the foods' vectors again, laid out for a matrix product."""


class Tables(nn.Module):
    """One level's layer 0, which its graphs share."""

    rows: tuple[tuple[Entity, int], ...]
    width: int

    def setup(self) -> None:
        init = nn.initializers.xavier_uniform()
        self.of = {e: self.param(f"{e}_table", init, (n, self.width)) for e, n in self.rows}


class Gate(nn.Module):
    """The time gate with its weights W, on vectors [5, ..., d] with the whole day first."""

    width: int

    def setup(self) -> None:
        init = nn.initializers.variance_scaling(1 / 6, "fan_in", "uniform")
        self.day = nn.Dense(self.width, kernel_init=init)
        self.time = nn.Dense(self.width, kernel_init=init, use_bias=False)

    def __call__(self, vectors: jax.Array, times: jax.Array, time: Any) -> tuple[Any, Any]:
        """`times` is the table of time embeddings, and `time` its rows."""
        day = self.day(vectors[0].reshape(-1, self.width)).reshape(vectors.shape[1:])
        return time_gate(day + self.time(times)[time], vectors[1:])

    def at_every_time(self, vectors: jax.Array, times: jax.Array) -> jax.Array:
        """The mixtures [times, N, d] of vectors [5, N, d]."""
        day = self.day(vectors[0])
        return jax.lax.map(lambda time: time_gate(day + time, vectors[1:])[0], self.time(times))


class Dpvp(Model):
    """Each hub type is a side of the model: a user's vector, and the store's or its food set's."""

    config: DpvpConfig

    pair_flops: ClassVar[int] = 600_000
    sampled_validation: ClassVar[bool] = True

    @classmethod
    def resolve(cls, config: DpvpConfig, log: Orders) -> DpvpConfig:
        if not log.items and config.levels in ("food", "user_food"):
            raise UserError(f"--levels={config.levels} needs foods; give a log with an item column")
        if not log.items:
            notices.info("The log has no items, so the store level is trained alone.")
        return config

    @property
    def levels(self) -> tuple[Level, ...]:
        with_foods = self.sizes.items
        return LEVELS[self.config.levels if with_foods else "user_store"]

    @property
    def sides(self) -> list[tuple[int, Entity]]:
        return [(i, hub) for i, level in enumerate(self.levels) for hub in level.hubs]

    @property
    def gated(self) -> bool:
        return self.config.time_model == "gate"

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        graphs = PeriodGraphs(log, by_period=self.gated)
        levels = tuple(graphs.level(level, self.config.layers) for level in self.levels)
        rows = [graphs.user_rows(level) for level in self.levels]
        day = slice(None, None, graphs.count)
        means = tuple(SparseMatrix.of(one[day, day]) for one in rows)
        arrays = Graphs(levels, graphs.top_foods(self.config.foods), means)
        return Index(arrays, rows)

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        # Room for all but the rarest batch's edges, so that a run compiles one step.
        batch = min(self.config.batch_size or 0, len(log))
        degrees = [np.diff(rows.indptr[:: self._graph_count()])[log.user] for rows in index.host]
        room = [int(batch * one.mean() + 4 * batch**0.5 * one.std()) + 1 for one in degrees]

        def extend(pairs: Pairs) -> tuple[Pairs, Users]:
            return pairs, self._users(index.host, pairs.user, room)

        return [bpr_stage(log, self.config, index.graph._replace(user_means=()), extend)]

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> Users:
        return self._users(index.host, users, [32 * max(len(users), 8)] * len(index.host))

    def setup(self) -> None:
        config = self.config
        width = config.dim * (1 if config.levels in ("dual", "global") else 2)
        rows = dict(zip(("user", "store", "item"), self.sizes, strict=True))
        self.tables = [
            Tables(tuple((e, rows[e]) for e in (*level.hubs, *level.leaves)), width)
            for level in self.levels
        ]
        if config.time_model != "none":
            times = 24 if config.time_unit == "hour" else len(periods.PERIODS)
            self.times = self.param("times", nn.initializers.normal(1.0), (times, width))
        self.user_gates = [Gate(width) for _ in self.sides]
        self.target_gates = [Gate(width) for _ in self.sides]
        parts = 2 * len(self.sides) * (2 if self.gated and config.day_inputs else 1)
        self.mlp = Mlp((width,) * (parts + (config.time_model == "embedding")))

    def loss(self, graphs: Graphs, batch: tuple[Pairs, Users]) -> jax.Array:
        pairs, users = batch
        encoded, time = self._propagate(graphs), self._time(pairs.hour)
        context, tastes = self._context(encoded, users, time)
        scores = self._scores(encoded, context, tastes, time, pairs.store)
        return bpr_loss(scores[:, 0], scores[:, 1], where=pairs.where)

    def encode(self, graph: Graphs) -> Encoded:
        """Also does once whatever depends on the store and the time alone."""
        encoded = self._propagate(graph)
        if self.sides[-1][1] == "item":
            encoded = encoded._replace(foods=jnp.moveaxis(self._hubs(encoded, -1), 0, 2))
        if self.sides[0][1] != "store" or not (self.gated and self.config.day_inputs):
            return encoded
        vectors = self._hubs(encoded, 0).swapaxes(0, 1)
        mixtures = self.target_gates[0].at_every_time(vectors, self.times)
        return encoded._replace(
            store_days=self.mlp.project(2, vectors[0]),
            store_mixtures=mixtures.reshape(-1, vectors.shape[-1]),
        )

    def score(self, encoded: Encoded, inputs: Users, when: jax.Array) -> jax.Array:
        stores = jnp.broadcast_to(jnp.arange(self.sizes.stores), (len(when), self.sizes.stores))
        return self.score_pairs(encoded, inputs, when, stores)

    def score_pairs(
        self, encoded: Encoded, inputs: Users, when: jax.Array, candidates: jax.Array
    ) -> jax.Array:
        time = self._time(periods.hour_of(when))
        context, tastes = self._context(encoded, inputs, time)
        users, width = candidates.shape
        devices = mesh.device_mesh().size
        pieces = -(-width // (_PAIRS_AT_ONCE * devices))
        rows = np.gcd(users, 1 << (max(_PAIRS_AT_ONCE * devices // width, 1).bit_length() - 1))
        padded = jnp.pad(candidates, [(0, 0), (0, -width % (pieces * devices))])
        context, tastes, time, padded = mesh.split((context, tastes, time, padded), None)
        owners = jnp.arange(users).repeat(pieces).reshape(-1, rows)
        products = None
        if (
            encoded.foods is not None
            and self.sizes.items < _DENSE_ADVANTAGE * width * self.config.foods
        ):
            products = tastes[-1] @ encoded.foods

        def piece(model: Dpvp, _: None, owner: jax.Array, stores: jax.Array) -> tuple[None, Any]:
            own = context[owner], [taste[:, owner] for taste in tastes], take_rows(time, owner)
            stores = mesh.split(stores, int(rows % devices > 0))
            dots = None if products is None else jax.vmap(take_rows, (0, None))(products, owner)
            return None, model._scores(encoded, *own, stores, dots)

        scan = nn.scan(piece, variable_broadcast="params", check_constancy_invariants=False)
        _, scores = scan(self, None, owners, padded.reshape(*owners.shape, -1))
        return scores.reshape(users, -1)[:, :width]

    def explain(
        self, encoded: Encoded, inputs: Users, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        """The past store most like the pick, the food gate's favourite, and the time gate's."""
        past, dish, period = jnp.full_like(picks, -1), None, None
        time = self._time(periods.hour_of(when))
        tastes = self._tastes(encoded, inputs)
        for side, (level, hub) in enumerate(self.sides):
            vectors = self._hubs(encoded, side)
            if hub == "store":
                past = self._most_alike(vectors, inputs.edges[level], picks)
            else:
                menus = encoded.menus[picks]
                favourite = food_gate(tastes[side], vectors, menus)[1].sum(axis=1).argmax(axis=0)
                dish = jnp.take_along_axis(menus, favourite[..., None], axis=-1)[..., 0]
        if self.gated:
            weights = self.user_gates[0](tastes[0], self.times, time)[1]
            period = jnp.broadcast_to(weights.argmax(axis=0)[:, None], picks.shape)
        return Evidence(past, dish, period)

    def embeddings(self, encoded: Encoded) -> dict[Entity, jax.Array]:
        """The whole-day vectors. A user's are those of the levels, side by side."""
        users = [
            tables.of["user"] + propagate(means, level.for_users[:, 0])
            for tables, means, level in zip(
                self.tables, encoded.user_means, encoded.levels, strict=True
            )
        ]
        hubs = {hub: self._hubs(encoded, side)[:, 0] for side, (_, hub) in enumerate(self.sides)}
        return {"user": jnp.concatenate(users, axis=-1), **hubs}

    def diagnostics(self, encoded: Encoded, inputs: Users, when: jax.Array) -> dict[str, jax.Array]:
        if not self.gated:
            return {}
        time = self._time(periods.hour_of(when))
        tastes = self._tastes(encoded, inputs)
        return {"time_gate": self.user_gates[0](tastes[0], self.times, time)[1].T}

    @nn.nowrap
    def _graph_count(self) -> int:
        return 1 + len(periods.PERIODS) * self.gated

    @nn.nowrap
    def _users(self, rows: list[csr_array], users: np.ndarray, room: list[int]) -> Users:
        count = self._graph_count()
        edges = (user_edges(one, count, users, n) for one, n in zip(rows, room, strict=True))
        return Users(users, tuple(edges))

    def _time(self, hour: jax.Array) -> jax.Array:
        return hour if self.config.time_unit == "hour" else periods.period_of(hour)

    def _propagate(self, graphs: Graphs) -> Encoded:
        levels = []
        for level, graph, tables in zip(self.levels, graphs.levels, self.tables, strict=True):
            hubs = jnp.concatenate([tables.of[hub] for hub in level.hubs])
            leaves = [tables.of[leaf] for leaf in level.leaves]
            levels.append(propagate_level(graph, hubs, leaves, layers=self.config.layers))
        return Encoded(tuple(levels), graphs.menus, graphs.user_means)

    def _hubs(self, encoded: Encoded, side: int) -> jax.Array:
        level, hub = self.sides[side]
        hubs = encoded.levels[level].hubs
        return hubs[: self.sizes.stores] if hub == "store" else hubs[-self.sizes.items :]

    def _parts(self, number: int, gate: Gate, vectors: Any, time: Any) -> dict[int, jax.Array]:
        """The MLP's inputs for the model's nth vector, by their places among all inputs."""
        if not self.gated:
            return {number: vectors[0]}
        mixture, _ = gate(vectors, self.times, time)
        if not self.config.day_inputs:
            return {number: mixture}
        return {2 * number: vectors[0], 2 * number + 1: mixture}

    def _tastes(self, encoded: Encoded, users: Users) -> list[jax.Array]:
        """The users' vectors [G, B, d] for each side."""
        levels = [
            user_vectors(level, take_rows(tables.of["user"], users.rows), edges)
            for level, tables, edges in zip(encoded.levels, self.tables, users.edges, strict=True)
        ]
        return [levels[level] for level, _ in self.sides]

    def _context(self, encoded: Encoded, users: Users, time: jax.Array) -> tuple[Any, list[Any]]:
        """The users' share of the MLP's first layer [B, hidden], and their `_tastes`."""
        tastes = self._tastes(encoded, users)
        parts: dict[int, jax.Array] = {}
        for side, taste in enumerate(tastes):
            parts |= self._parts(2 * side, self.user_gates[side], taste, time)
        if self.config.time_model == "embedding":
            parts[2 * len(tastes)] = self.times[time]
        return self.mlp.project_together(parts), tastes

    def _scores(
        self,
        encoded: Encoded,
        context: Any,
        tastes: list[Any],
        time: jax.Array,
        stores: jax.Array,
        products: jax.Array | None = None,
    ) -> jax.Array:
        total, time, parts = context[:, None], time[:, None], {}
        for side, (_, hub) in enumerate(self.sides):
            if hub == "item" and encoded.foods is None and mesh.device_mesh().size > 1:
                menus = take_rows(encoded.menus, stores)
                vectors = split_food_sets(tastes[side], self._hubs(encoded, side), menus)
            elif hub == "item":
                menus = take_rows(encoded.menus, stores)
                vectors, _ = food_gate(tastes[side], self._hubs(encoded, side), menus, products)
            elif encoded.store_days is None or encoded.store_mixtures is None:
                vectors = jnp.moveaxis(take_rows(self._hubs(encoded, side), stores), 2, 0)
            else:
                total += take_rows(encoded.store_days, stores)
                parts[3] = take_rows(encoded.store_mixtures, time * self.sizes.stores + stores)
                continue
            parts |= self._parts(2 * side + 1, self.target_gates[side], vectors, time)
        return self.mlp.finish(total + self.mlp.project_together(parts))

    def _most_alike(self, stores: jax.Array, edges: UserEdges, picks: jax.Array) -> jax.Array:
        count = stores.shape[1]
        user, store = edges.rows // count, edges.columns // count
        real = (edges.rows % count == 0) & (edges.weights > 0) & (store < self.sizes.stores)
        day = stores[:, 0] / jnp.linalg.norm(stores[:, 0], axis=-1, keepdims=True).clip(1e-12)
        alike = jnp.where(real[:, None], (day[picks[user]] * day[store, None]).sum(-1), -jnp.inf)
        best = jax.ops.segment_max(alike, user, len(picks))
        chosen = jnp.where(real[:, None] & (alike == best[user]), store[:, None], -1)
        return jax.ops.segment_max(chosen, user, len(picks)).clip(-1)
