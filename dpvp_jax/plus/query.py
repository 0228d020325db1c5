"""From a history and a time to the chance of each repeat, and what is sought in a new store."""

from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.plus import features
from dpvp_jax.plus.atlas import CLOCK_PARTS
from dpvp_jax.plus.examples import Graph
from dpvp_jax.plus.history import History
from reco_core.data import periods
from reco_core.ops.attention import masked_softmax

NEVER = -1e9
"""The logit of what cannot be chosen."""
AREA_FLOOR = 0.1
"""Added to an area's lift before its log, as anyone may order from afar now and then."""
_OF_SLOT = ("repeat", "attention", "evidence", "liking")
_OF_QUERY = (
    *("explore", "repeat_place", "repeat_taste"),
    *("place", "spectrum", "area", "taste", "appeal", "hour", "period", "day"),
)


class Encoded(NamedTuple):
    graph: Graph
    fold: Any
    tastes: jax.Array
    """[S, D]: each store's pooled dish embeddings, then any propagated store embedding."""
    dishes: jax.Array | None
    """[items, dim]."""


class Query(NamedTuple):
    """What the model makes of B users at their times."""

    choice: jax.Array
    """[B, H + 1]: the log-probability of each slot, then that of any new store."""
    attention: jax.Array
    """[B, H]: how much each slot says about where the user is now."""
    gate: jax.Array
    """[B, 4]: how much the user's orders in each period say about this one."""
    place: jax.Array
    """[B, R], to multiply with `Atlas.place`; likewise the next three with their tables."""
    clock: jax.Array
    taste: jax.Array
    area: jax.Array
    area_weight: jax.Array
    """[B]."""
    appeal_weight: jax.Array
    """[B]."""


class QueryNet(nn.Module):
    """Its last layers start at zero, and adjust a rule that is sensible without training."""

    config: Any

    @nn.compact
    def __call__(
        self, encoded: Encoded, history: History, when: jax.Array, idle: jax.Array, snapshot: Any
    ) -> Query:
        """idle: [B] days since the last order. snapshot: int32 [B] rows of `Graph.activity`."""
        chex.assert_equal_shape([history.last, when, idle, snapshot])
        config, atlas, fold = self.config, encoded.graph.atlas, encoded.fold
        real, store = history.store >= 0, jnp.maximum(history.store, 0)
        place, tastes = atlas.place[fold, store], encoded.tastes[store]
        clock = features.clock_of(config, when)
        gate = self._gate(when, clock)
        habit = features.habit(config, history, gate)

        context, own = features.describe(config, history, when, idle, gate)
        usual_place = _pool(masked_softmax(habit / 2, where=real), place)
        of_store = [
            encoded.graph.activity[snapshot[:, None], store],
            atlas.traits[fold, store],
            (atlas.clock_lift[fold, store] * clock[:, None]) @ np.eye(3, dtype="f")[CLOCK_PARTS],
            _likeness(usual_place, place)[..., None],
        ]
        context = _layer(config.hidden, context)
        hidden = _layer(config.hidden, jnp.concatenate([own, *of_store, tastes], axis=-1))
        hidden = nn.relu(_layer(config.hidden // 2, nn.relu(hidden + context[:, None])))
        slot = _heads(_OF_SLOT, hidden)

        repeat = jnp.where(real, habit + slot["repeat"], NEVER)
        attention = masked_softmax(habit / 2 + slot["attention"], where=real)
        here = _pool(attention, place)
        loyalty, focus = jax.nn.logsumexp(repeat, axis=1) / 2, (here**2).sum(axis=1)
        summary = jnp.column_stack([nn.relu(context), _pool(attention, hidden), focus, loyalty])
        head = _heads(_OF_QUERY, nn.relu(_layer(config.hidden, summary)))

        taste = _pool(masked_softmax(slot["liking"], where=real), tastes)
        if encoded.dishes is not None:
            wanted = self._dishes(encoded.dishes, history, gate, clock)
            taste += jnp.pad(wanted, [(0, 0), (0, taste.shape[1] - config.dim)])
        repeat += head["repeat_place"][:, None] * _likeness(here, place)
        repeat += head["repeat_taste"][:, None] * _likeness(taste, tastes)
        explore = jnp.where(real.sum(axis=1) < len(encoded.tastes), head["explore"], NEVER)

        # Naive Bayes: each of the user's stores is weighed evidence of the area that they are in.
        evidence = jnp.log(atlas.area_lift[fold, store] + AREA_FLOOR)
        area = jnp.log(atlas.area_share[fold]) + _pool(
            real * nn.sigmoid(slot["evidence"]), evidence
        )
        spectral = head["place"][:, None] + head["spectrum"][:, None] * atlas.spectrum[fold]
        by_time = jnp.column_stack([head["hour"], head["period"], head["day"]])
        return Query(
            choice=jax.nn.log_softmax(jnp.column_stack([repeat, explore])),
            attention=attention,
            gate=gate,
            place=here * (1 + 2 * spectral),
            clock=clock * (0.3 + by_time)[:, CLOCK_PARTS],
            taste=taste * (1 + head["taste"][:, None]),
            area=jax.nn.softmax(area) if config.areas else area,
            area_weight=0.3 + head["area"],
            appeal_weight=1 + head["appeal"],
        )

    def _gate(self, when: jax.Array, clock: jax.Array) -> jax.Array:
        now = jax.nn.one_hot(periods.period_of(periods.hour_of(when)), 4)
        if not self.config.time_of_day:
            return jnp.full_like(now, 0.25)
        if not self.config.time_gate:
            return now
        return jax.nn.softmax(2 * now + _from_zero(4, clock, "gate"))

    def _dishes(
        self, table: jax.Array, history: History, gate: jax.Array, clock: jax.Array
    ) -> jax.Array:
        """[B, dim]: the user's dishes in the periods that count, and anyone's at this time."""
        gated = (gate[:, None] * jax.nn.one_hot(history.dish_period, 4)).sum(axis=-1)
        weight = (gated + 0.05) * (history.dish >= 0)
        own = _pool(weight / (weight.sum(axis=1, keepdims=True) + 0.5), table[history.dish])
        return 2 * own + _from_zero(self.config.dim, clock, "dishes_by_time")


def _layer(width: int, inputs: jax.Array) -> jax.Array:
    return nn.Dense(width, kernel_init=nn.initializers.lecun_uniform())(inputs)


def _from_zero(width: int, inputs: jax.Array, name: str | None = None) -> jax.Array:
    return nn.Dense(width, kernel_init=nn.initializers.zeros, name=name)(inputs)


def _heads(names: tuple[str, ...], hidden: jax.Array) -> dict[str, jax.Array]:
    return dict(zip(names, jnp.unstack(_from_zero(len(names), hidden), axis=-1), strict=True))


def _pool(weights: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.einsum("bh,bhd->bd", weights, vectors)


def _likeness(query: jax.Array, vectors: jax.Array) -> jax.Array:
    return jnp.einsum("bd,bhd->bh", query, vectors)
