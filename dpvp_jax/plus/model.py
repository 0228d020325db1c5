"""`dpvp_plus`: will the user go back to one of their stores, or try a new one, and which?"""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from dpvp_jax.plus import features
from dpvp_jax.plus.config import PlusConfig
from dpvp_jax.plus.examples import Examples, Graph, serving_graph, training_stage
from dpvp_jax.plus.history import History, summarise
from dpvp_jax.plus.query import AREA_FLOOR, NEVER, Encoded, Query, QueryNet
from reco_core.data.orders import Entity, Orders
from reco_core.models.base import Evidence, Index, Model, Stage
from reco_core.ops.losses import masked_mean
from reco_core.ops.sparse import propagate

_DAY_MINUTES = 1440
_HOP_GAIN = 4.0
"""Propagation shrinks a table; without this, the prior would hold the store embeddings at zero."""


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
        return [training_stage(self.config, log)]

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> History:
        first, end = history.user_starts[users], history.user_starts[users + 1]
        return summarise(history, first, end, dishes=self.config.dishes or 0)

    def setup(self) -> None:
        config, sizes = self.config, self.sizes
        small = nn.initializers.normal(0.2 * config.dim**-0.5)
        if config.dishes:
            self.dish_table = self.param("item_embedding", small, (sizes.items, config.dim))
        if config.hops:
            self.store_table = self.param("store_embedding", small, (sizes.stores, config.dim))
        self.appeal_weights = self.param("appeal", nn.initializers.zeros, (9,))
        self.query = QueryNet(config)

    def encode(self, graph: Graph, fold: Any = 0) -> Encoded:
        dishes = self.dish_table if self.config.dishes else None
        tastes = [jnp.zeros((self.sizes.stores, 0))]
        if dishes is not None:
            tastes.append(propagate(jax.tree.map(lambda stack: stack[fold], graph.menus), dishes))
        if self.config.hops:
            tastes.append(self._propagated(graph, fold))
        return Encoded(graph, fold, jnp.hstack(tastes), dishes)

    def score(self, encoded: Encoded, inputs: History, when: jax.Array) -> jax.Array:
        """The probability that each store is the one ordered from. A row adds up to 1."""
        query, graph = self._ask(encoded, inputs, when), encoded.graph
        appeal = self._appeal(graph.activity[0], graph.atlas.traits[0])
        logits = self._match(encoded, query, appeal, slice(None))
        columns = jnp.where(inputs.store < 0, self.sizes.stores, inputs.store)
        own = jnp.arange(len(when))[:, None], columns
        new = jax.nn.softmax(logits.at[own].set(NEVER, mode="drop"))
        choice = jnp.exp(query.choice)
        return (new * choice[:, -1:]).at[own].set(choice[:, :-1], mode="drop")

    def loss(self, graph: Graph, batch: Examples) -> jax.Array:
        """The mean negative log-probability of the stores that were ordered from, and the prior."""
        encoded, history = self.encode(graph, batch.fold), batch.history
        idle = (batch.when - history.last) / _DAY_MINUTES
        query = self.query(encoded, history, batch.when, idle, batch.snapshot)
        repeated = history.store == batch.store[:, None]
        is_new = ~repeated.any(axis=1)
        choice = jnp.where(jnp.column_stack([repeated, is_new]), query.choice, 0).sum(axis=1)
        discovery = jnp.where(is_new, self._discovery(encoded, query, batch), 0)
        return self._penalty(graph) - masked_mean(choice + discovery, where=batch.where)

    def explain(
        self, encoded: Encoded, inputs: History, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        """A new store is put down to the past store with the largest part in its place term."""
        query, place = self._ask(encoded, inputs, when), encoded.graph.atlas.place[0]
        near = jnp.einsum("bkr,bhr->bkh", place[picks], place[inputs.store])
        same = inputs.store[:, None] == picks[..., None]
        pull = jnp.where(same, jnp.inf, near * query.attention[:, None])
        slot = jnp.arange(len(picks))[:, None], pull.argmax(axis=-1)
        found = pull.max(axis=-1) > 0
        counted = features.period_counts(inputs)[slot] * (query.gate[:, None] + 1e-6)
        return Evidence(
            past=jnp.where(found, inputs.store[slot], -1),
            dish=self._best_dish(encoded, query, picks) if self.config.dishes else None,
            period=jnp.where(found & self.config.time_of_day, counted.argmax(axis=-1), -1),
        )

    def embeddings(self, encoded: Encoded) -> dict[Entity, jax.Array]:
        """A store's place, then the direction of its taste vector at half the length."""
        length = jnp.linalg.norm(encoded.tastes, axis=1, keepdims=True)
        stores = jnp.hstack([encoded.graph.atlas.place[0], encoded.tastes / (2 * length + 1e-12)])
        if encoded.dishes is None:
            return {"store": stores}
        return {"store": stores, "item": encoded.dishes}

    def diagnostics(
        self, encoded: Encoded, inputs: History, when: jax.Array
    ) -> dict[str, jax.Array]:
        gated = self.config.time_gate and self.config.time_of_day
        return {"time_gate": self._ask(encoded, inputs, when).gate} if gated else {}

    def _propagated(self, graph: Graph, fold: Any) -> jax.Array:
        """[S, dim]: the store table summed over hops of the co-order graph, without hop 0."""
        visits, co_orders = graph.links
        weight, scale, loops = (table[fold][:, None] for table in co_orders)

        def hop(table: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            users = weight * propagate(visits, scale * table)
            table = scale * propagate(visits.T, users) - loops * table
            return table, table

        return _HOP_GAIN * jax.lax.scan(hop, self.store_table, length=self.config.hops)[1].sum(0)

    def _ask(self, encoded: Encoded, history: History, when: jax.Array) -> Query:
        """The log says nothing of the time past its horizon, so a user grows no more idle there."""
        horizon = round((self.config.horizon_days or 0) * _DAY_MINUTES)
        now = jnp.minimum(when, jnp.maximum(encoded.graph.end, history.last) + horizon)
        idle = jnp.maximum(now - history.last, 0) / _DAY_MINUTES
        return self.query(encoded, history, when, idle, jnp.zeros_like(when))

    def _appeal(self, activity: jax.Array, traits: jax.Array) -> jax.Array:
        """How readily anyone tries a store: untrained, its log share of recent new customers."""
        weights = 2 * self.appeal_weights
        return activity[..., 3] + activity @ weights[:6] + traits @ weights[6:]

    def _match(
        self, encoded: Encoded, query: Query, appeal: jax.Array, stores: Any, paired: bool = False
    ) -> jax.Array:
        """Logits of trying each of C stores [B, C] or, if `paired`, each query's own [B]."""
        atlas, fold = encoded.graph.atlas, encoded.fold
        product, rows = ("bd,bd->b", np.s_[:]) if paired else ("bd,cd->bc", np.s_[:, None])
        wants = [query.place, query.clock, query.taste]
        offers = [atlas.place[fold, stores], atlas.clock_lift[fold, stores], encoded.tastes[stores]]
        logits = jnp.einsum(product, jnp.hstack(wants), jnp.hstack(offers))
        if self.config.areas:
            lift = jnp.einsum(product, query.area, atlas.area_lift[fold, stores])
            logits += query.area_weight[rows] * jnp.log(lift + AREA_FLOOR)
        return logits + query.appeal_weight[rows] * appeal

    def _discovery(self, encoded: Encoded, query: Query, batch: Examples) -> jax.Array:
        """[B]: the log-probability of each target among the stores that are new to its user."""
        graph, target = encoded.graph, batch.store
        stores, correction = self._candidates(graph)
        traits = graph.atlas.traits[encoded.fold]
        appeal = self._appeal(graph.activity[:, stores], traits[stores])
        # A product, because the gradient of a gather is a slow scatter.
        appeal = jax.nn.one_hot(batch.snapshot, len(appeal)) @ appeal
        rivals = self._match(encoded, query, appeal, stores) + correction
        taken = jnp.column_stack([batch.history.store, target])
        rivals = jnp.where((taken[..., None] == stores).any(axis=1), NEVER, rivals)
        appeal = self._appeal(graph.activity[batch.snapshot, target], traits[target])
        own = self._match(encoded, query, appeal, target, paired=True)
        return own - jnp.logaddexp(own, jax.nn.logsumexp(rivals, axis=1))

    def _candidates(self, graph: Graph) -> tuple[jax.Array, Any]:
        """Every store, or a systematic sample with the log weights that make its sums unbiased."""
        if graph.chance is None:
            return jnp.arange(self.sizes.stores), 0.0
        marks = jnp.arange(self.config.candidates) + jax.random.uniform(self.make_rng("noise"))
        stores = jnp.searchsorted(graph.chance[1, :-1], marks, side="right")
        return stores, -jnp.log(graph.chance[0, stores])

    def _penalty(self, graph: Graph) -> jax.Array:
        """Gaussian priors on the weights. Their share of the loss falls as the log grows."""
        params = traverse_util.flatten_dict(self.variables["params"], sep="/")
        tables, layers = (
            sum(jnp.vdot(value, value) for name, value in params.items() if name.endswith(kind))
            for kind in ("embedding", "kernel")
        )
        return (graph.priors[0] * tables + graph.priors[1] * layers) / 2

    def _best_dish(self, encoded: Encoded, query: Query, picks: jax.Array) -> jax.Array:
        """The dish on each pick's menu that adds most to its match with the user's taste."""
        items, weights = (table[picks] for table in encoded.graph.menu_items)
        taste = query.taste[:, : self.config.dim]
        terms = weights * jnp.einsum("bd,bkmd->bkm", taste, self.dish_table[items])
        best = jnp.take_along_axis(items, terms.argmax(axis=-1)[..., None], axis=-1)[..., 0]
        return jnp.where(terms.max(axis=-1) > 0, best, -1)
