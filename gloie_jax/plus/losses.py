"""The losses, over a catalogue of which a step sees only a sample."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from gloie_jax.plus.examples import Examples
from gloie_jax.plus.leads import Leads
from gloie_jax.plus.network import spread

TWEEDIE_POWER = 1.2


class Logits(NamedTuple):
    """The logits of B examples: E exact ones, and M sampled items that stand for all the rest."""

    row: jax.Array
    """int32 [E]; B on padding."""
    item: jax.Array
    """int32 [E]."""
    bought: jax.Array
    """bool [E]. Every item of the target is among the exact ones."""
    exact: jax.Array
    """[E]."""
    sampled: jax.Array
    """[B, M]."""


def inclusion(share: jax.Array, draws: jax.Array) -> jax.Array:
    """The chance that at least one of so many draws picks an item with that share.

    >>> round(float(inclusion(jnp.array(0.5), jnp.array(2.0))), 6)
    0.75
    """
    return -jnp.expm1(draws * _log_miss(share))


def basket_loss(
    logits: Logits, draws: jax.Array, batch: Examples, items: int, leads: Leads | None = None
) -> jax.Array:
    """The softmax's log loss on each next basket, plus the log loss of `inclusion`.

    The second term trains only `draws`, so calibrating never changes a ranking.
    """
    row, rows = logits.row, len(draws)
    mass, rest = _mass(logits.exact), _other_mass(logits, batch, items)
    total = rest + jax.ops.segment_sum(mass, row, rows) + 1e-9
    drift = 1e-3 * jnp.log(total) ** 2  # Keeps the logits where exp needs no shift.
    exact = logits.exact
    if leads is not None:
        (line,) = jnp.nonzero(logits.bought, size=len(batch.discovered.row), fill_value=len(row))
        owner = jnp.take(row, line, fill_value=rows)
        led = leads.towards(owner, spread(logits.item, line)).sum(axis=1) * spread(total, owner)
        exact = exact.at[line].set(jnp.log(spread(mass, line) + led + 1e-18), mode="drop")
        added = total * leads.weight.sum(axis=(1, 2))
        mass, total = _mass(exact), total + added
        rest += added - jax.ops.segment_sum(led, owner, rows)
    surprise = batch.size * jnp.log(total) - jax.ops.segment_sum(exact * logits.bought, row, rows)
    # Metrics count users, not lines, so a line of a large basket weighs less.
    weight = batch.weight * jax.lax.rsqrt(jnp.maximum(batch.size, 1))
    ranking = weight @ (surprise + drift) / (weight @ batch.size)

    share, rest = jax.lax.stop_gradient((mass / spread(total, row), rest / total))
    miss = spread(draws, row) * _log_miss(share)
    terms = jnp.where(logits.bought, -jnp.log(1e-12 - jnp.expm1(miss)), -miss)
    sizing = jax.ops.segment_sum(terms, row, rows) + draws * rest
    return ranking + 0.01 * batch.weight @ sizing / (batch.weight @ batch.size)


def future_loss(bought: jax.Array, sampled: jax.Array, batch: Examples, items: int) -> jax.Array:
    """The Tweedie loss of the decayed sum of the coming baskets.

    bought: the log mean at each line of `batch.future`. sampled: [B, M], at the sampled items.
    """
    assert batch.future is not None
    power, target = TWEEDIE_POWER, batch.future.value
    everywhere = (batch.size > 0) @ _mass((2 - power) * sampled) @ batch.sample_weight
    loss = everywhere / (2 - power) - target @ _mass((1 - power) * bought) / (1 - power)
    return loss / target.sum() / items ** (power - 1)


def _other_mass(logits: Logits, batch: Examples, items: int) -> jax.Array:
    """[B]: an unbiased estimate of the sum of exp(logit) over the items with no exact logit."""
    columns = len(batch.sample)
    column = jnp.full(items, columns).at[batch.sample].set(jnp.arange(columns), mode="drop")
    exact = jnp.zeros(logits.sampled.shape, dtype=bool)
    exact = exact.at[logits.row, column[logits.item]].set(True, mode="drop")
    return jnp.where(exact, 0, _mass(logits.sampled)) @ batch.sample_weight


def _mass(logits: jax.Array) -> jax.Array:
    return jnp.exp(jnp.minimum(logits, 50))


def _log_miss(share: jax.Array) -> jax.Array:
    return jnp.log1p(-jnp.minimum(share, 1 - 1e-6))
