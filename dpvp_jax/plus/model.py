"""`dpvp_plus`: will the user go back to one of their stores, or try a new one, and which?"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.plus import features
from dpvp_jax.plus.atlas import CLOCK_PARTS
from dpvp_jax.plus.config import PlusConfig
from dpvp_jax.plus.examples import Examples, Graph, serving_graph, training_stages
from dpvp_jax.plus.history import History, summarise
from reco_core.data import periods
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Evidence, Index, Model, Stage
from reco_core.ops.attention import masked_softmax
from reco_core.ops.losses import masked_mean
from reco_core.ops.sparse import propagate

_NEVER = -1e9
"""The logit of what cannot be chosen."""
_AREA_FLOOR = 0.1
"""Added to an area's lift before its log, as anyone may order from afar now and then."""


class Encoded(NamedTuple):
    graph: Graph
    fold: Any
    tastes: jax.Array
    """[S, D]: each store's pooled dish embeddings, then its propagated embedding."""


class Query(NamedTuple):
    """What the model makes of B users at their times."""

    choice: jax.Array
    """[B, H + 1]: the log-probability of each slot, then that of any new store."""
    attention: jax.Array
    """[B, H]: how much each slot says about where the user is now."""
    gate: jax.Array
    """[B, 4]."""
    place: jax.Array
    """[B, R], to multiply with `Atlas.place`. So too the next three, with their tables."""
    clock: jax.Array
    taste: jax.Array
    area: jax.Array
    weights: jax.Array
    """[B, 2]: of the area term and of the stores' appeal."""


class DpvpPlus(Model):
    config: PlusConfig

    probabilities: ClassVar[bool] = True
    pair_flops: ClassVar[int] = 400

    @classmethod
    def resolve(cls, config: PlusConfig, log: Orders) -> PlusConfig:
        return config.sized(log)

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        return Index(serving_graph(self.config, log))

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        return training_stages(self.config, log)

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> History:
        first, end = history.user_starts[users], history.user_starts[users + 1]
        return summarise(history, first, end, dishes=self.config.dishes or 0)

    def setup(self) -> None:
        config, zeros = self.config, nn.initializers.zeros
        table = nn.initializers.normal(0.2 * config.dim**-0.5)
        if config.dishes:
            self.dish_table = self.param("item_embedding", table, (self.sizes.items, config.dim))
            self.dish_clock = nn.Dense(config.dim, use_bias=False, kernel_init=zeros)
        if config.hops:
            self.store_table = self.param("store_embedding", table, (self.sizes.stores, config.dim))
        self.gate_layer = nn.Dense(4, kernel_init=zeros)
        self.query_layer, self.slot_layer = nn.Dense(config.hidden), nn.Dense(config.hidden)
        self.slot_hidden = nn.Dense(config.hidden // 2)
        self.slot_heads = nn.Dense(4, kernel_init=zeros)
        self.query_hidden = nn.Dense(config.hidden)
        self.query_heads = nn.Dense(11, kernel_init=zeros)
        self.appeal_weights = self.param("appeal", zeros, (9,))

    def encode(self, graph: Graph, fold: Any = 0) -> Encoded:
        stores = self.sizes.stores
        parts = [jnp.zeros((stores, 0))]
        if graph.menus is not None:
            menus = jax.tree.map(lambda stack: stack[fold], graph.menus)
            parts.append(propagate(menus, self.dish_table))
        if self.config.hops:
            visits, co_orders = graph.links
            weight, scale, loops = (table[fold][:, None] for table in co_orders)

            def hop(table: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
                users = weight * propagate(visits, scale * table)
                table = scale * propagate(visits.T, users) - loops * table
                return table, table

            parts.append(jax.lax.scan(hop, self.store_table, length=self.config.hops)[1].sum(0))
        return Encoded(graph, fold, jnp.hstack(parts))

    def score(self, encoded: Encoded, inputs: History, when: jax.Array) -> jax.Array:
        query, stores = self._ask(encoded, inputs, when), self.sizes.stores
        appeal = self._appeal(encoded.graph.activity[0], encoded.graph.atlas.traits[0])
        logits = self._match(encoded, query, appeal, slice(None))
        own = jnp.arange(len(when))[:, None], jnp.where(inputs.store < 0, stores, inputs.store)
        new = jax.nn.softmax(logits.at[own].set(_NEVER, mode="drop"))
        choice = jnp.exp(query.choice)
        return (new * choice[:, -1:]).at[own].set(choice[:, :-1], mode="drop")

    def loss(self, graph: Graph, batch: Examples) -> jax.Array:
        """The mean negative log-probability of the stores that were ordered from."""
        encoded, history = self.encode(graph, batch.fold), batch.history
        idle = (batch.when - history.last) / 1440
        query = self._query(encoded, history, batch.when, idle, batch.snapshot)
        repeated = history.store == batch.store[:, None]
        is_new = ~repeated.any(axis=1)
        chosen = jnp.column_stack([repeated, is_new])
        choice = jnp.where(chosen, query.choice, 0).sum(axis=1)
        discovery = jnp.where(is_new, self._discovery(encoded, query, batch), 0)
        return self._penalty(graph) - masked_mean(choice + discovery, where=batch.where)

    def explain(
        self, encoded: Encoded, inputs: History, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        query, place = self._ask(encoded, inputs, when), encoded.graph.atlas.place[0]
        pull = (
            jnp.einsum("bkr,bhr->bkh", place[picks], place[inputs.store]) * query.attention[:, None]
        )
        pull = jnp.where(inputs.store[:, None] == picks[..., None], jnp.inf, pull)
        slot, found = pull.argmax(axis=-1), pull.max(axis=-1) > 0
        rows = jnp.arange(len(picks))[:, None]
        period = (features.period_counts(inputs)[rows, slot] * (query.gate[:, None] + 1e-6)).argmax(
            axis=-1
        )
        return Evidence(
            past=jnp.where(found, inputs.store[rows, slot], -1),
            dish=self._best_dish(encoded, query, picks) if self.config.dishes else None,
            period=jnp.where(found, period, -1) if self.config.time_of_day else None,
        )

    def embeddings(self, encoded: Encoded) -> dict[Entity, jax.Array]:
        stores = jnp.hstack([encoded.graph.atlas.place[0], 0.5 * _unit(encoded.tastes)])
        return (
            {"store": stores, "item": self.dish_table} if self.config.dishes else {"store": stores}
        )

    def diagnostics(
        self, encoded: Encoded, inputs: History, when: jax.Array
    ) -> dict[str, jax.Array]:
        gated = self.config.time_gate and self.config.time_of_day
        return {"time_gate": self._gate(when)} if gated else {}

    def _penalty(self, graph: Graph) -> jax.Array:
        """Gaussian priors. Their share of the loss falls as the log grows."""
        params = self.variables["params"]
        tables = [params[name] for name in params if name.endswith("_embedding")]
        kernels = [layer["kernel"] for layer in params.values() if isinstance(layer, Mapping)]
        squares = [sum(jnp.vdot(each, each) for each in group) for group in (tables, kernels)]
        return 0.5 * (graph.priors[0] * squares[0] + graph.priors[1] * squares[1])

    def _ask(self, encoded: Encoded, history: History, when: jax.Array) -> Query:
        """The log says nothing of the time past its horizon, so a user grows no more idle there."""
        horizon = round((self.config.horizon_days or 0) * 1440)
        now = jnp.minimum(when, jnp.maximum(encoded.graph.end, history.last) + horizon)
        idle = jnp.maximum(now - history.last, 0) / 1440
        return self._query(encoded, history, when, idle, jnp.zeros_like(when))

    def _gate(self, when: jax.Array) -> jax.Array:
        """[B, 4]: how much the user's orders in each period say about an order at this time."""
        now = jax.nn.one_hot(periods.period_of(periods.hour_of(when)), 4)
        if not self.config.time_of_day:
            return jnp.full_like(now, 0.25)
        if not self.config.time_gate:
            return now
        return jax.nn.softmax(2 * now + self.gate_layer(features.clock_of(self.config, when)))

    def _query(
        self, encoded: Encoded, history: History, when: jax.Array, idle: jax.Array, snapshot: Any
    ) -> Query:
        config, (graph, fold, tastes) = self.config, encoded
        atlas, real, store = graph.atlas, history.store >= 0, jnp.maximum(history.store, 0)
        gate, clock = self._gate(when), features.clock_of(config, when)
        place, habit = atlas.place[fold, store], features.habit(config, history)
        context, slots = features.describe(config, history, when, idle, gate)
        centre = _pool(masked_softmax(0.5 * habit, where=real), place)
        about_store = [
            graph.activity[snapshot[:, None], store],
            atlas.traits[fold, store],
            tastes[store],
            (atlas.clock_lift[fold, store] * clock[:, None]) @ np.eye(3, dtype="f")[CLOCK_PARTS],
            (place * centre[:, None]).sum(axis=-1, keepdims=True),
        ]
        context = self.query_layer(context)
        hidden = nn.relu(
            self.slot_layer(jnp.concatenate([slots, *about_store], -1)) + context[:, None]
        )
        hidden = nn.relu(self.slot_hidden(hidden))
        repeat, near, evidence, liking = jnp.unstack(self.slot_heads(hidden), axis=-1)
        repeat, attention = repeat + habit, masked_softmax(near + 0.5 * habit, where=real)
        where_now = _pool(attention, place)
        pull = jax.nn.logsumexp(jnp.where(real, repeat, _NEVER), axis=1)
        summary = [nn.relu(context), _pool(attention, hidden), (where_now**2).sum(axis=1), pull / 2]
        heads = self.query_heads(nn.relu(self.query_hidden(jnp.column_stack(summary))))

        taste = self._taste(encoded, history, gate, clock, masked_softmax(liking, where=real))
        repeat += heads[:, 1:2] * jnp.einsum("bd,bhd->bh", taste, tastes[store])
        repeat += heads[:, 10:11] * jnp.einsum("br,bhr->bh", where_now, place)
        explore = jnp.where(real.sum(axis=1) < self.sizes.stores, heads[:, 0], _NEVER)
        area = jnp.log(atlas.area_share[fold]) + _pool(
            real * nn.sigmoid(evidence), jnp.log(atlas.area_lift[fold, store] + _AREA_FLOOR)
        )
        return Query(
            choice=jax.nn.log_softmax(jnp.column_stack([jnp.where(real, repeat, _NEVER), explore])),
            attention=attention,
            gate=gate,
            place=where_now * 2 * (1 + heads[:, 2:3] + heads[:, 3:4] * atlas.spectrum[fold]),
            clock=clock * (0.3 + heads[:, 4:7])[:, CLOCK_PARTS],
            taste=taste * (1 + heads[:, 7:8]),
            area=jax.nn.softmax(area) if config.areas else area,
            weights=jnp.array([0.7, 1.0]) + heads[:, 8:10],
        )

    def _taste(
        self,
        encoded: Encoded,
        history: History,
        gate: jax.Array,
        clock: jax.Array,
        liking: jax.Array,
    ) -> jax.Array:
        """[B, D]: the user's stores, and the dishes that they ordered in the periods that count."""
        taste = _pool(liking, encoded.tastes[jnp.maximum(history.store, 0)])
        if not self.config.dishes:
            return taste
        counts = (gate[:, None] * jax.nn.one_hot(history.dish_period, 4)).sum(axis=-1)
        weight = (counts + 0.05) * (history.dish >= 0)
        dishes = _pool(
            weight / (weight.sum(axis=1, keepdims=True) + 0.5), self.dish_table[history.dish]
        )
        return taste.at[:, : self.config.dim].add(2 * dishes + self.dish_clock(clock))

    def _appeal(self, activity: jax.Array, traits: jax.Array) -> jax.Array:
        """How readily anyone tries a store: at first, its log share of recent new customers."""
        weights = 2 * self.appeal_weights
        return activity[..., 3] + activity @ weights[:6] + traits @ weights[6:]

    def _match(
        self, encoded: Encoded, query: Query, appeal: jax.Array, stores: Any, paired: bool = False
    ) -> jax.Array:
        """Logits of trying each of C stores [B, C] or, if `paired`, each query's own [B]."""
        atlas, fold = encoded.graph.atlas, encoded.fold
        product = "bd,bd->b" if paired else "bd,cd->bc"
        keys = [atlas.place[fold, stores], atlas.clock_lift[fold, stores], encoded.tastes[stores]]
        wants = [query.place, query.clock, query.taste]
        of_area, of_appeal = query.weights.T if paired else query.weights.T[..., None]
        logits = jnp.einsum(product, jnp.hstack(wants), jnp.hstack(keys)) + of_appeal * appeal
        if self.config.areas:
            lift = jnp.einsum(product, query.area, atlas.area_lift[fold, stores])
            logits += of_area * jnp.log(lift + _AREA_FLOOR)
        return logits

    def _discovery(self, encoded: Encoded, query: Query, batch: Examples) -> jax.Array:
        """[B]: the log-probability of each target among the stores that are new to its user."""
        graph, target = encoded.graph, batch.store
        stores, correction = self._candidates(graph)
        traits = graph.atlas.traits[encoded.fold]
        appeal = self._appeal(graph.activity[:, stores], traits[stores])
        appeal = jax.nn.one_hot(batch.snapshot, len(appeal)) @ appeal
        rivals = self._match(encoded, query, appeal, stores) + correction
        taken = jnp.column_stack([batch.history.store, target])
        rivals = jnp.where((taken[..., None] == stores).any(axis=1), _NEVER, rivals)
        appeal = self._appeal(graph.activity[batch.snapshot, target], traits[target])
        own = self._match(encoded, query, appeal, target, paired=True)
        return own - jnp.logaddexp(own, jax.nn.logsumexp(rivals, axis=1))

    def _candidates(self, graph: Graph) -> tuple[jax.Array, Any]:
        """Every store, or a systematic sample with the log weights that make its sums unbiased."""
        if graph.chance is None:
            return jnp.arange(self.sizes.stores), 0.0
        marks = jnp.arange(self.config.candidates) + jax.random.uniform(self.make_rng("noise"))
        stores = jnp.minimum(
            jnp.searchsorted(jnp.cumsum(graph.chance), marks), self.sizes.stores - 1
        )
        return stores, -jnp.log(graph.chance[stores])

    def _best_dish(self, encoded: Encoded, query: Query, picks: jax.Array) -> jax.Array:
        """The dish on each pick's menu that adds most to its match with the user's taste."""
        items, weights = (table[picks] for table in encoded.graph.menu_items)
        taste = query.taste[:, : self.config.dim]
        terms = weights * jnp.einsum("bd,bkmd->bkm", taste, self.dish_table[items])
        best = jnp.take_along_axis(items, terms.argmax(axis=-1)[..., None], axis=-1)[..., 0]
        return jnp.where(terms.max(axis=-1) > 0, best, -1)


def _pool(weights: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.einsum("bh,bhd->bd", weights, vectors)


def _unit(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-12)
