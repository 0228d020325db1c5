"""The layers: from a user's past to a query for all items, and a logit for each of their own."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gloie_jax.plus.config import PlusConfig
from gloie_jax.plus.crowd import Crowd
from gloie_jax.plus.leads import TERMS, Leads, latest_slots, leads_of
from gloie_jax.plus.ledger import BASKET_RATES, DAY_RATES, Pasts

Array = jax.Array | np.ndarray

FIRST_BLEND = np.array([0.05, 0.1, 0.5, 0.05, 0.05, 0.05, 0.1, 0.2], dtype=np.float32)
"""What each of a slot's counts weighs before training."""
LONGEST_WAIT = 7.0
"""Cycles are read as of the user's likely next order, but at most this many days from now."""


class Items(NamedTuple):
    """What is known of N items."""

    embedding: jax.Array
    """[N, d]."""
    trends: jax.Array
    """[N, 3], as `popularity` gives them."""
    popular: jax.Array
    """[N]: those three as one logit."""


class Reading(NamedTuple):
    """What the network makes of B pasts with S slots."""

    query: jax.Array
    """[B, d]: an item's global logit is its popularity plus query . embedding."""
    own: jax.Array
    """[S]: the logit of each slot's item, which replaces its global logit."""
    parts: jax.Array
    """[S, d]: what each slot adds to its row's pooled history."""
    draws: jax.Array
    """[B]: the next basket is this many draws from the softmax of the logits, and the leads."""
    leads: Leads | None


def row_sums(values: jax.Array, row: Array, rows: int) -> jax.Array:
    """[rows, ...] sums of values by their sorted row; padding, in row `rows`, is dropped."""
    return jax.ops.segment_sum(values, row, rows, indices_are_sorted=True)


def spread(values: Array, row: Array) -> jax.Array:
    """Each element's own row of values; padding reads the last."""
    return jnp.take(values, row, axis=0, mode="clip")


def slot_features(pasts: Pasts) -> tuple[jax.Array, jax.Array]:
    """[S, 20] features of how a user has bought an item, and [S, 8] decayed and plain counts."""
    ago, days_ago = pasts.ago[:, :1], pasts.ago[:, 1:]
    count, span = pasts.habit[:, :1], pasts.habit[:, 1:2]
    baskets = spread(jnp.exp(pasts.user[:, :1]), pasts.row)
    totals = pasts.totals * jnp.exp(-ago * BASKET_RATES - days_ago * DAY_RATES)
    features = [
        jnp.log1p(totals),
        jnp.log1p(jnp.concatenate([pasts.habit, pasts.ago], axis=1)) / 2,
        jnp.concatenate([count, ago, ago + span + 1], axis=1)
        / jnp.maximum(baskets, ago + span + 1),
        count == 1,
        ago == 0,
    ]
    return jnp.concatenate(features, axis=1), jnp.concatenate([totals, count], axis=1)


def cycle_features(pasts: Pasts, cycle: jax.Array) -> jax.Array:
    """[S, 20]: how due each item is, by the user's own gaps and by the crowd's [S, 5] `cycle`."""
    idle, pace = jnp.expm1(2 * pasts.user[:, 7:9]).T
    wait = jnp.minimum(jnp.maximum(pace - idle, pace / 2), LONGEST_WAIT)
    ahead = jnp.stack([jnp.ones_like(wait), wait], axis=1)
    since = jnp.log1p(pasts.ago + spread(ahead, pasts.row))
    gaps = pasts.habit[:, :1] - 1
    usual, latest = jnp.log1p(pasts.habit[:, 1:4:2] / jnp.maximum(gaps, 1)), pasts.habit[:, 2:5:2]
    features = []
    for mean, deviation, sure in (
        (usual, jnp.abs(jnp.log1p(latest) - usual) + (gaps < 2), gaps / (gaps + 0.5)),
        (cycle[:, :2], cycle[:, 2:4], cycle[:, 4:]),
    ):
        late, steady = jnp.tanh(2.5 * (since - mean)), jnp.exp(-2 * deviation)
        features += [sure * one for one in (late, 1 - late**2, steady, 2 * late * steady)]
    return jnp.concatenate([*features, pasts.phase], axis=1)


class Network(nn.Module):
    """Its output layers start at zero, where it ranks by decayed counts and popularity."""

    config: PlusConfig

    @nn.compact
    def __call__(
        self, pasts: Pasts, age: Array, own: Items, crowd: Crowd, *, train: bool
    ) -> Reading:
        """age: [B, AGES]. own: the items of the S slots. crowd: a stack, as in `Graph`."""
        # An item that training never saw is judged by the user's own purchases alone.
        items, known = own.embedding, own.embedding[:, :1] != 0
        trends, popular = own.trends * known, own.popular * known[:, 0]
        config, row, rows = self.config, pasts.row, len(pasts.user)
        user = jnp.concatenate([pasts.user, age], axis=1)
        features, counts = slot_features(pasts)
        features = jnp.concatenate([features, trends * jnp.array([0.5, 2, 2]), ~known], axis=1)
        fold = pasts.fold % len(crowd.cycle)
        if config.cycles:
            cycles = cycle_features(pasts, crowd.cycle[spread(fold, row), pasts.item])
            features = jnp.concatenate([features, cycles], axis=1)
        slot = nn.relu(
            nn.Dense(config.hidden, name="slot")(features)
            + spread(nn.Dense(config.hidden, name="context")(user), row)
        )

        parts = items * (1 + nn.Dense(config.dim, name="gate")(slot))
        sums = row_sums(jnp.concatenate([parts, slot, jnp.ones((len(row), 1))], axis=1), row, rows)
        slots = jnp.maximum(sums[:, -1:], 1)
        taste, habits = sums[:, : config.dim] / jnp.sqrt(slots), sums[:, config.dim : -1] / slots
        taste = nn.Dropout(config.dropout or 0, rng_collection="noise")(taste, not train)
        state = jnp.concatenate([taste, habits, user], axis=1)
        state = nn.relu(nn.Dense(2 * config.dim, name="state")(state))
        query = (taste + _output(config.dim, "query")(state)) * config.global_model
        query += jnp.arange(config.dim) == 0  # An embedding's first column is the item's bias.

        shared = spread(
            jnp.concatenate([query, nn.Dense(config.hidden, name="mood")(state)], 1), row
        )
        overall = (shared[:, : config.dim] * items).sum(axis=1) + popular
        fused = jnp.concatenate([slot, items, overall[:, None] / 3], axis=1)
        fused = nn.relu(nn.Dense(config.hidden, name="fusion")(fused) + shared[:, config.dim :])
        local, trust = _output(2, "local")(fused).T
        blend = FIRST_BLEND * jnp.exp(_output(len(FIRST_BLEND), "blend")(user))
        counted = jnp.log((counts * spread(blend, row)).sum(axis=1))
        logit = counted + 2 + local + (0.3 + 0.1 * trust) * overall

        sizing = jax.lax.stop_gradient(jnp.concatenate([habits, user], axis=1))
        sizing = _output(1, "draws")(nn.relu(nn.Dense(config.hidden, name="size")(sizing)))
        draws = jnp.exp(pasts.user[:, 1] + sizing[:, 0])
        leads = None
        if config.leads:
            latest = latest_slots(row, rows)
            trust = spread(_output(2 * TERMS, "leads")(fused), latest).reshape(rows, -1, TERMS, 2)
            source = jnp.where(latest < 0, -1, spread(pasts.item, latest))
            leads = leads_of(crowd, fold, source, trust)
        return Reading(query, logit if config.local_model else overall, parts, draws, leads)


def _output(width: int, name: str) -> nn.Dense:
    return nn.Dense(width, kernel_init=nn.initializers.zeros, name=name)
