import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special
import scipy.stats
import tweedie as oracle

from gloie_jax import tweedie

log_density = jax.jit(tweedie.log_density)


def mixture(x, mean, power, dispersion):
    """The definition in float64: Poisson weights on gamma densities, for 20,000 counts."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    shape, scale = (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)
    count = np.arange(1, 20_000)
    terms = scipy.stats.poisson.logpmf(count, rate)
    terms += scipy.stats.gamma.logpdf(x, count * shape, scale=scale)
    return scipy.special.logsumexp(terms) if x > 0 else -rate


class LossTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_worked_values(self):
        # p = 1.5: 2 z / sqrt(mu) + 2 sqrt(mu).
        loss = self.variant(tweedie.tweedie_loss)(jnp.array([0.0, 3.0]), jnp.array([9.0, 4.0]), 1.5)
        chex.assert_shape(loss, (2,))
        np.testing.assert_allclose(loss, [6, 3 + 4], rtol=1e-6)


def test_density_matches_the_tweedie_package():
    grid = itertools.product([0, 0.05, 0.6, 1, 4], [0.3, 1, 3], [1.1, 1.35, 1.5, 1.8], [0.5, 2])
    cases = np.array(list(grid))
    # One at a time: given several powers at once, the package's series may never end.
    want = [oracle.tweedie.logpdf(x, p=power, mu=mean, phi=phi) for x, mean, power, phi in cases]
    np.testing.assert_allclose(log_density(*cases.T), want, rtol=2e-5, atol=2e-5)


def test_density_holds_for_tiny_values_long_series_and_extreme_powers():
    grid = itertools.product([1e-12, 1e-3, 1, 40], [0.7, 1.05], [1.01, 1.5, 1.9, 1.99], [0.01, 9])
    cases = np.array([(x, x * k, p, phi) for x, k, p, phi in grid], dtype=np.float32)
    want = [mixture(*case) for case in cases.astype(float)]
    np.testing.assert_allclose(log_density(*cases.T), want, rtol=1e-4, atol=1e-4)


def test_gradients_match_finite_differences_of_the_definition():
    cases = np.array([[0, 0.5, 1.3, 1], [0.2, 1, 1.5, 2], [3, 2, 1.15, 0.5], [30, 28, 1.8, 0.05]])
    got = jax.jit(jax.vmap(jax.grad(tweedie.log_density, argnums=(1, 2, 3))))(*cases.T)
    for step, gradient in zip(1e-6 * np.eye(4)[1:], got, strict=True):
        want = [(mixture(*case + step) - mixture(*case - step)) / 2e-6 for case in cases]
        np.testing.assert_allclose(gradient, want, rtol=1e-3, atol=1e-3)


def test_values_outside_the_support():
    np.testing.assert_array_equal(log_density(np.array([-1, np.nan]), 1, 1.5), [-np.inf, np.nan])


def test_the_density_recovers_a_known_power_and_the_papers_loss_does_not():
    draws = oracle.tweedie(p=1.25, mu=0.8, phi=1.5).rvs(3000, random_state=0)

    def fit(loss):
        step = jax.jit(jax.value_and_grad(loss))
        found = scipy.optimize.minimize(
            lambda raw: [np.float64(value) for value in step(raw)], np.zeros(3), jac=True, tol=1e-3
        )
        return np.exp(found.x[0]), tweedie.bounded_power(found.x[1]), np.exp(found.x[2])

    def arguments(raw):
        return draws, jnp.exp(raw[0]), tweedie.bounded_power(raw[1])

    mean, power, dispersion = fit(lambda r: -log_density(*arguments(r), jnp.exp(r[2])).mean())
    assert abs(power - 1.25) < 0.02
    np.testing.assert_allclose([mean, dispersion], [0.8, 1.5], rtol=0.06)
    assert fit(lambda raw: tweedie.tweedie_loss(*arguments(raw)).mean())[1] > 1.4


def test_draws_have_the_stated_mean_variance_and_zeros():
    draws = np.asarray(jax.jit(tweedie.sample)(jax.random.key(0), np.full(20_000, 2.0), 1.3, 1.5))
    want = 2, 1.5 * 2**1.3, np.exp(-(2**0.7) / (1.5 * 0.7))
    np.testing.assert_allclose([draws.mean(), draws.var(), (draws == 0).mean()], want, rtol=0.05)
