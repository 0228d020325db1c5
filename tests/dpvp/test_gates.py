import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpvp_jax.gates import food_gate, time_gate


class GateTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_time_gate_by_hand(self):
        periods = jnp.array([[np.log(5.0), 8.0], [0.0, 0.0], [0.0, 16.0], [0.0, 0.0]])
        # The dot products are log 5, 0, 0, 0, so the weights are 5/8, 1/8, 1/8, 1/8.
        mixture, weights = self.variant(time_gate)(jnp.array([1.0, 0.0]), periods)
        np.testing.assert_allclose(weights, np.array([5, 1, 1, 1]) / 8, rtol=1e-6)
        np.testing.assert_allclose(mixture, [5 / 8 * np.log(5), 5 + 2], rtol=1e-6)

    @chex.variants(with_jit=True, without_jit=True)
    def test_food_gate_counts_food_0_and_not_padding(self):
        foods = jnp.array([[[np.log(3.0), 4.0]], [[0.0, 8.0]]])
        menus = jnp.array([[[0, 1, -1], [-1, -1, -1]]])
        # The dot products are log 3 and 0, so the weights are 3/4 and 1/4.
        sets, weights = self.variant(food_gate)(jnp.array([[[1.0, 0.0]]]), foods, menus)
        chex.assert_shape([sets], (1, 1, 2, 2))
        np.testing.assert_allclose(weights[:, 0, 0].T, [[0.75, 0.25, 0], [0, 0, 0]], rtol=1e-6)
        np.testing.assert_allclose(sets[0, 0], [[0.75 * np.log(3), 3 + 2], [0, 0]], rtol=1e-6)


def plain_food_gate(users, foods, menus):
    offered = foods[menus]
    logits = jnp.einsum("bcngd,gbd->ngbc", offered, users)
    real = jnp.moveaxis(menus >= 0, 2, 0)[:, None]
    weights = jax.nn.softmax(jnp.where(real, logits, -1e30), axis=0) * real
    return jnp.einsum("ngbc,bcngd->gbcd", weights, offered), weights


@pytest.mark.parametrize("with_products", [False, True])
def test_food_gate_has_the_plain_formulations_gradients(with_products):
    rng = np.random.default_rng(0)
    users, foods = rng.normal(size=(2, 3, 4)), rng.normal(size=(6, 2, 4))
    menus = rng.integers(-1, 6, size=(3, 2, 3))
    menus[0, 0] = -1

    def fast(users, foods, menus):
        products = jnp.einsum("gbd,fgd->gbf", users, foods) if with_products else None
        return food_gate(users, foods, menus, products)

    def gradients(gate):
        def loss(users, foods):
            sets, weights = gate(users, foods, menus)
            return jnp.sin(sets).sum() + (weights**2).sum()

        return jax.jit(jax.value_and_grad(loss, argnums=(0, 1)))(users, foods)

    chex.assert_trees_all_close(gradients(fast), gradients(plain_food_gate), atol=1e-5, rtol=1e-5)


def test_gates_check_shapes():
    with pytest.raises(AssertionError):
        time_gate(jnp.zeros(3), jnp.zeros((4, 2)))
    with pytest.raises(AssertionError):
        food_gate(jnp.zeros((3, 2)), jnp.zeros((6, 2)), jnp.zeros((3, 2), int))
