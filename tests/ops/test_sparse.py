import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from reco_core.ops.sparse import SparseMatrix, mean_rows, propagate, segment_product


def skewed(rng, rows, columns, edges):
    """Repeated edges, empty rows, and a few nodes with most of the edges."""
    ends = [(rng.random(edges) ** 4 * size).astype(int) for size in (rows, columns)]
    return scipy.sparse.coo_array((rng.normal(size=edges), ends), shape=(rows, columns))


class ProductTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_by_hand_with_a_repeated_edge(self):
        edges = scipy.sparse.coo_array(([1.0, 1.0, 3.0], ([0, 0, 2], [1, 1, 0])), shape=(3, 2))
        got = self.variant(propagate)(SparseMatrix.of(edges), jnp.array([[10.0], [7.0]]))
        np.testing.assert_array_equal(got, [[7 + 7], [0], [3 * 10]])

    def test_graphs_of_one_shape_share_a_trace(self):
        rng = np.random.default_rng(0)
        graphs = [skewed(rng, 30, 9, edges) for edges in (10, 200)]
        stack, table = SparseMatrix.stack(graphs), rng.normal(size=(9, 2))
        chex.clear_trace_counter()

        @jax.jit
        @chex.assert_max_traces(n=1)
        def product(stack, i):
            return propagate(jax.tree.map(lambda array: array[i], stack), table)

        for i, graph in enumerate(graphs):
            np.testing.assert_allclose(product(stack, i), graph @ table, atol=1e-4)


@pytest.mark.parametrize("size", [(40, 7, 300), (7, 40, 300), (50, 50, 20), (1, 1, 1), (4, 3, 0)])
def test_values_and_gradients_match_dense_numpy_and_segment_sum(size):
    rng = np.random.default_rng(size)
    edges = skewed(rng, *size)
    table, cotangent = (rng.normal(size=(n, 2, 3)).astype(np.float32) for n in size[1::-1])

    @jax.jit
    def both_ways(matrix):
        out, pull = jax.vjp(lambda table: propagate(matrix, table), table)
        return out, pull(cotangent)[0]

    matrix = SparseMatrix.of(edges)
    out, gradient = both_ways(matrix)
    np.testing.assert_allclose(out, np.tensordot(edges.toarray(), table, 1), atol=1e-4)
    np.testing.assert_allclose(gradient, np.tensordot(edges.toarray().T, cotangent, 1), atol=1e-4)
    graph = matrix.to_graphs_tuple()
    plain = segment_product(
        graph.receivers, graph.senders - size[0], graph.edges, table[:, 0], size=size[0]
    )
    np.testing.assert_allclose(out[:, 0], plain, atol=1e-4)


def test_one_busy_row_does_not_set_the_padding():
    dense = np.eye(2000)
    dense[0] = 1
    matrix = SparseMatrix.of(scipy.sparse.csr_array(dense))
    assert matrix.forward.head_columns.size + matrix.forward.tail_columns.size < 1.1 * 4000


def test_a_table_of_the_wrong_length_is_refused():
    with pytest.raises(AssertionError):
        propagate(SparseMatrix.of(scipy.sparse.eye_array(3)), jnp.zeros((4, 2)))


def test_mean_rows_leaves_an_empty_row_zero():
    np.testing.assert_array_equal(mean_rows([[1, 3], [0, 0]]).toarray(), [[0.25, 0.75], [0, 0]])
