import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.ops import metrics
from reco_core.ops.attention import masked_softmax
from reco_core.ops.losses import bpr_loss

SCORES = np.array([[0.9, 0.1, 0.5, 0.3, 7.0]])
LABELS = np.array([[False, True, True, True, True]])
WHERE = np.array([[True, True, True, True, False]])
# Item 4 is padding, so the ranking is 0, 2, 3, 1, of which 2, 3 and 1 are relevant.


class MetricTest(chex.TestCase):
    def at(self, metric, k, labels=LABELS):
        return self.variant(functools.partial(metric, k=k))(SCORES, labels, where=WHERE)[0]

    @chex.variants(with_jit=True, without_jit=True)
    def test_padding_neither_ranks_nor_counts(self):
        np.testing.assert_allclose(self.at(metrics.recall_at_k, 2), 1 / 3, rtol=1e-6)
        assert (self.at(metrics.hit_at_k, 1), self.at(metrics.hit_at_k, 2)) == (0, 1)

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_ideal_list_is_cut_at_k(self):
        second = 1 / np.log2(3)
        np.testing.assert_allclose(self.at(metrics.ndcg_at_k, 2), second / (1 + second), rtol=1e-6)

    @chex.variants(with_jit=True)
    def test_k_may_exceed_the_row_and_a_row_may_have_nothing_to_find(self):
        assert self.at(metrics.recall_at_k, 9) == 1
        assert self.at(metrics.ndcg_at_k, 9, np.zeros_like(LABELS)) == 0

    @chex.variants(with_jit=True, without_jit=True)
    def test_bpr_by_hand(self):
        # Margins of log 3 and 0 give -log(3/4) and -log(1/2); the third pair is padding.
        positive, negative = jnp.array([np.log(3), 2.0, -9.0]), jnp.array([0.0, 2.0, 9.0])
        got = self.variant(bpr_loss)(positive, negative, where=jnp.array([True, True, False]))
        np.testing.assert_allclose(got, (np.log(4 / 3) + np.log(2)) / 2, rtol=1e-6)


def test_rank_is_the_place_in_the_top_k_even_with_ties():
    scores = np.random.default_rng(0).integers(3, size=(20, 9)).astype(np.float32)
    _, lists = metrics.top_k(scores, where=None, k=9)
    for place, column in enumerate(np.asarray(lists).T):
        own = scores[np.arange(20), column]
        assert (metrics.rank_of(scores, np.arange(9), score=own, column=column) == place).all()


def test_an_empty_softmax_has_a_zero_gradient():
    gradient = jax.grad(lambda x: masked_softmax(x, where=jnp.zeros(3, bool))[0])(jnp.ones(3))
    np.testing.assert_array_equal(gradient, 0)
