"""The Tweedie distribution with 1 < p < 2: a Poisson number of gamma draws, added up.

It has mean mu, variance phi * mu**p, and a point mass at zero. Every function broadcasts its
arguments, works in float32 with no matrix product (which accelerators round), and can be
jitted and differentiated.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_POWER_MARGIN = 0.01
"""The density turns into spikes as p nears 1, and the loss has a pole at each end."""
_TERMS = 48
"""How many terms of the series are added up, around the largest."""
_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def bounded_power(raw: ArrayLike) -> jax.Array:
    """Maps any number to a power between 1.01 and 1.99, so that p can be learned freely.

    >>> [round(float(bounded_power(raw)), 4) for raw in (-1e9, 0.0, 1e9)]
    [1.01, 1.5, 1.99]
    """
    return 1 + _POWER_MARGIN + (1 - 2 * _POWER_MARGIN) * jax.nn.sigmoid(_float32(raw))


def tweedie_loss(target: ArrayLike, mean: ArrayLike, power: ArrayLike) -> jax.Array:
    """The GLOIE paper's loss for each target >= 0: -z mu^(1-p) / (1-p) + mu^(2-p) / (2-p).

    It is least at mean = target. It lacks the density's normaliser, so the power that minimises
    it is no maximum-likelihood estimate; `log_density` gives that.

    >>> round(float(tweedie_loss(3.0, 4.0, 1.5)), 4)  # 3 * 0.5 / 0.5 + 2 / 0.5
    7.0
    """
    log_mean, power = jnp.log(_float32(mean)), _float32(power)
    pull = _float32(target) * jnp.exp((1 - power) * log_mean) / (power - 1)
    return pull + jnp.exp((2 - power) * log_mean) / (2 - power)


def log_zero_probability(
    mean: ArrayLike, power: ArrayLike, dispersion: ArrayLike = 1.0
) -> jax.Array:
    """The log of the mass at zero, which is minus the Poisson rate.

    >>> round(float(log_zero_probability(4.0, 1.5, 2.0)), 4)  # -sqrt(4) / (2 * 0.5)
    -2.0
    """
    rest = 2 - _float32(power)
    return -jnp.exp(rest * jnp.log(_float32(mean))) / (rest * _float32(dispersion))


def log_density(
    x: ArrayLike, mean: ArrayLike, power: ArrayLike, dispersion: ArrayLike = 1.0
) -> jax.Array:
    """The exact log-density at x > 0, the log of the mass at x = 0, and -inf below.

    Each element costs a series of 48 terms (Dunn and Smyth, 2005). For sparse data, call this
    on the positive entries and `log_zero_probability` on the others.

    >>> [round(value, 4) for value in log_density(jnp.array([0.0, 1.0]), 1.0, 1.5).tolist()]
    [-2.0, -1.0286]
    """
    x, mean, power, dispersion = map(_float32, (x, mean, power, dispersion))
    log_x = jnp.log(jnp.where(x > 0, x, 1.0))
    # The textbook form subtracts huge terms. Here the density is its value at mean = x, less the
    # deviance, and both are small wherever the result is.
    rest, ratio = 2 - power, jnp.log(mean) - log_x
    log_rate = rest * log_x - jnp.log(rest * dispersion)
    gap = jnp.expm1(rest * ratio) + jnp.expm1((1 - power) * ratio) * rest / (power - 1)
    positive = _log_series(log_rate, rest / (power - 1)) - log_x - jnp.exp(log_rate) * gap
    zero = log_zero_probability(mean, power, dispersion)
    return jnp.where(x == 0, zero, jnp.where(x > 0, positive, jnp.where(x < 0, -jnp.inf, x)))


def sample(
    key: jax.Array, mean: ArrayLike, power: ArrayLike, dispersion: ArrayLike = 1.0
) -> jax.Array:
    """One draw for each element of the broadcast arguments.

    >>> draws = sample(jax.random.key(0), jnp.full(20_000, 3.0), 1.5)
    >>> round(float(draws.mean()))
    3
    """
    mean, power = _float32(mean), _float32(power)
    count_key, size_key = jax.random.split(key)
    rate, shape = -log_zero_probability(mean, power, dispersion), (2 - power) / (power - 1)
    count = jax.random.poisson(count_key, rate)
    total = jax.random.gamma(size_key, jnp.maximum(count, 1) * shape) * mean / (rate * shape)
    return jnp.where(count > 0, total, 0.0)


def _log_series(log_rate: jax.Array, shape: jax.Array) -> jax.Array:
    """log(x * density) at mean = x, given the Poisson rate and the shape of one gamma draw.

    The terms form a bell around count = rate. Where it is too wide for the window, every
    stride-th term stands for its neighbours, which for so smooth a bell is exact to rounding.
    """
    log_rate, shape = log_rate[..., None], shape[..., None]
    rate = jnp.exp(log_rate)
    stride = jnp.ceil(jnp.sqrt(rate / (1 + shape)) * (14 / _TERMS) + 1e-6)
    first = jnp.maximum(jnp.round(rate) - stride * (_TERMS // 2 - 2), 1)
    stride, first = jax.lax.stop_gradient((stride, first))
    count = first + stride * jnp.arange(_TERMS)
    log_ratio = jnp.where(
        rate > 16, jnp.log1p((count - rate) / jnp.maximum(rate, 16)), jnp.log(count) - log_rate
    )
    deviance = count * log_ratio - (count - rate)
    terms = -(1 + shape) * deviance - _stirling_error(count) - _stirling_error(count * shape)
    constant = jnp.log(stride) + 0.5 * jnp.log(shape) - 2 * _HALF_LOG_2PI
    return jax.nn.logsumexp(terms + constant, axis=-1)


def _stirling_error(n: jax.Array) -> jax.Array:
    """log(n!) less Stirling's approximation of it, for real n > 0."""
    small, large = jnp.where(n < 4, n, 1.0), jnp.where(n < 4, 4.0, n)
    direct = jax.lax.lgamma(small + 1) - (small + 0.5) * jnp.log(small) + small - _HALF_LOG_2PI
    series = (1 / 12 - (1 / 360 - 1 / (1260 * large**2)) / large**2) / large
    return jnp.where(n < 4, direct, series)


def _float32(value: ArrayLike) -> jax.Array:
    return jnp.asarray(value, jnp.float32)
