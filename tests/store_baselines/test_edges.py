import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from dpvp_jax.baselines.edges import Edges, attend, edge_dots
from reco_core.ops.padding import pad_rows


@pytest.mark.parametrize("layout", ["runs", "padded list"])
def test_attention_and_its_gradients_match_a_dense_masked_softmax(layout):
    rng = np.random.default_rng(0)
    # More runs than one block holds, a receiver with no edges, and one with all of them.
    joined = rng.random((300, 40)) < 0.3
    joined[0], joined[1] = False, True
    edges = Edges.of(scipy.sparse.csr_array(joined.astype(np.float32)))
    if layout == "padded list":
        lists = (pad_rows(a, 4000) for a in (edges.receiver, edges.sender, edges.weight))
        edges = Edges(*lists, edges.shape)
    tables = [rng.normal(size=(rows, 2, 3)).astype(np.float32) for rows in (300, 40, 40)]
    probe = rng.normal(size=(300, 2, 3)).astype(np.float32)

    def sparse(queries, keys, values):
        return attend(edges, edge_dots(edges, queries, keys), values)

    def dense(queries, keys, values):
        logits = jnp.where(joined, jnp.einsum("rhd,shd->hrs", queries, keys), -1e9)
        return jnp.einsum("hrs,shd->rhd", jax.nn.softmax(logits) * joined, values)

    def with_gradients(function):
        out, pull = jax.vjp(function, *tables)
        return out, *pull(probe)

    got, wanted = (jax.jit(with_gradients, static_argnums=0)(f) for f in (sparse, dense))
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    assert not got[0][0].any()
