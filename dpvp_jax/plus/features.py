"""The numbers that the model's layers read about a query and each of its user's stores."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpvp_jax.plus.atlas import CLOCK, NEAR_HOUR
from dpvp_jax.plus.history import CELLS, History, cell_of
from reco_core.data import periods

_IN_PERIOD = np.eye(4, dtype=np.float32)[periods.period_of(np.arange(CELLS) % 24)]
_SAME_KIND = CLOCK[:, 32:] @ CLOCK[:, 32:].T
_NEAR = NEAR_HOUR[:, np.arange(CELLS) % 24]
_ALIKE = np.stack([_NEAR, _NEAR**0.2, _SAME_KIND, _NEAR**0.4 * _SAME_KIND], axis=1)
"""[CELLS, 4, CELLS]: four ways in which a past order's time can be like the query's."""


def clock_of(config: Any, when: jax.Array) -> jax.Array:
    """float32 [B, 34]: the query's row of `CLOCK`."""
    return jnp.asarray(CLOCK)[cell_of(when)] * config.time_of_day


def period_counts(history: History) -> jax.Array:
    """float32 [B, H, 4]: each slot's orders by period."""
    return history.cells.astype(jnp.float32) @ _IN_PERIOD


def habit(config: Any, history: History, gate: jax.Array) -> jax.Array:
    """float32 [B, H]: the log of a decayed count, up to twice as large in the gate's periods."""
    count = history.weekdays.sum(axis=-1, dtype=jnp.float32)
    recent = history.decayed[..., 1:].mean(axis=-1) if config.recency else count
    timely = (period_counts(history) * gate[:, None]).sum(axis=-1) / jnp.maximum(count, 1)
    return jnp.log((recent + 0.02 * count) * (1 + timely) + 1e-6)


def describe(
    config: Any, history: History, when: jax.Array, idle: jax.Array, gate: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """float32 features of each query [B, .] and of each slot [B, H, .]; finite on padding.

    idle: [B] days since the user's last order. gate: [B, 4] weights of the periods.
    """
    count = history.weekdays.sum(axis=-1, dtype=jnp.float32, keepdims=True)
    tallies = [count]
    if config.recency:
        tallies.append(history.decayed)
    if config.time_of_day:
        weekday = jax.nn.one_hot(periods.weekday_of(when), 7)
        alike = jnp.asarray(_ALIKE)[cell_of(when)]
        kernels = jnp.concatenate([alike, (gate @ _IN_PERIOD.T)[:, None]], axis=1)
        tallies.append(jnp.einsum("bhc,bkc->bhk", history.cells.astype(jnp.float32), kernels))
        tallies.append((history.weekdays * weekday[:, None]).sum(axis=-1, keepdims=True))
    tally = jnp.concatenate(tallies, axis=-1)
    total = tally.sum(axis=1)
    slot = [0.5 * jnp.log(tally + 0.1), tally / (total[:, None] + 0.5)]
    variety = jnp.concatenate([count > 0, count == 1], axis=-1).sum(axis=1)
    query = [0.5 * jnp.log(total + 0.5) - 0.5, variety / total[:, :1], clock_of(config, when)]
    if config.recency:
        slot.append(_log_days(history.ages + idle[:, None, None]))
        span = history.ages[..., 1].max(axis=1)
        query.append(_log_days(jnp.stack([idle, span / total[:, 0]], axis=1)))
    return jnp.concatenate(query, axis=-1), jnp.concatenate(slot, axis=-1)


def _log_days(days: jax.Array) -> jax.Array:
    return 0.5 * jnp.log(days + 0.25) - 0.5
