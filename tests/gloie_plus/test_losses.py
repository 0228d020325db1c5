"""The sampled losses against dense formulas."""

import chex
import jax
import numpy as np

from gloie_jax.plus.examples import Examples, Lines
from gloie_jax.plus.leads import Leads
from gloie_jax.plus.losses import TWEEDIE_POWER, Logits, basket_loss, future_loss
from gloie_jax.tweedie import tweedie_loss

# Two examples and a row of padding; four items, all sampled, and a column of padding.
BATCH = Examples(*[None] * len(Examples._fields))._replace(
    size=np.float32([2, 1, 0]),
    weight=np.float32([1, 0.5, 0]),
    sample=np.int32([0, 1, 2, 3, 4]),
    sample_weight=np.float32([1, 1, 1, 1, 0]),
    discovered=Lines(*np.zeros((3, 4))),
    future=Lines(np.int32([0, 1, 1, 3]), np.int32([2, 0, 0, 0]), np.float32([1, 1, 0.6, 0])),
)
SAMPLED = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32) - 4
LOGITS = Logits(
    row=np.int32([0, 0, 1, 3, 0, 1]),
    item=np.int32([0, 1, 3, 0, 2, 0]),
    bought=np.array([True, False, False, False, True, True]),
    exact=np.float32([1.0, -1.0, 0.5, 9.0, -0.5, 0.2]),
    sampled=SAMPLED,
)
# The first example leads twice to a bought item, and the second to one that it did not buy.
LEADS = Leads(
    source=np.int32([[0, 1], [3, -1], [-1, -1]]),
    item=np.int32([[[2], [2]], [[1], [0]], [[0], [0]]]),
    weight=np.float32([[[0.1], [0.2]], [[1e-3], [0]], [[0], [0]]]),
)
DRAWS = np.float32([2.5, 1.2, 1.0])


class LossTest(chex.TestCase):
    @chex.variants(with_jit=True)
    def test_basket_loss_is_the_dense_formula(self):
        dense = np.array([[1.0, -1.0, -0.5, SAMPLED[0, 3]], [0.2, *SAMPLED[1, 1:3], 0.5]])
        target, size = np.array([[1, 0, 1, 0], [1, 0, 0, 0]]), np.array([2, 1])
        total = np.exp(dense).sum(axis=1)
        share, weight = np.exp(dense) / total[:, None], np.array([1, 0.5]) / np.sqrt(size)
        led = np.array([[0, 0, 0.3, 0], [0, 1e-3, 0, 0]])
        share = (share + led) / (1 + led.sum(axis=1, keepdims=True))
        surprise = -(target * np.log(share)).sum(axis=1) + 1e-3 * np.log(total) ** 2
        chance = 1 - (1 - share) ** DRAWS[:2, None]
        sizing = -np.log(np.where(target, chance, 1 - chance)).sum(axis=1)
        expected = weight @ surprise / (weight @ size) + 0.01 * (sizing @ [1, 0.5]) / 2.5
        got = self.variant(basket_loss, static_argnums=3)(LOGITS, DRAWS, BATCH, 4, LEADS)
        np.testing.assert_allclose(got, expected, rtol=1e-5)

    def test_calibration_sends_no_gradient_to_the_logits(self):
        @jax.jit
        @jax.grad
        def gradient(exact, draws):
            return basket_loss(LOGITS._replace(exact=exact), draws, BATCH, 4)

        got = gradient(LOGITS.exact, DRAWS)
        np.testing.assert_allclose(got, gradient(LOGITS.exact, 5 * DRAWS), rtol=1e-6)
        assert got[3] == 0 and got[4] < 0 < got[1]

    @chex.variants(with_jit=True)
    def test_future_loss_is_the_papers_tweedie_loss(self):
        target = np.array([[0, 0, 1, 0], [1.6, 0, 0, 0]])
        dense = jax.jit(tweedie_loss)(target, np.exp(SAMPLED[:2, :4]), TWEEDIE_POWER).sum()
        bought = SAMPLED[[0, 1, 1, 2], [2, 0, 0, 0]]
        got = self.variant(future_loss, static_argnums=3)(bought, SAMPLED, BATCH, 4)
        np.testing.assert_allclose(got, dense / 2.6 / 4 ** (TWEEDIE_POWER - 1), rtol=1e-5)
