"""SVD-GCN: Peng et al., "A Simplified Graph Convolution Paradigm", CIKM 2022."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from dpvp_jax.baselines.adjacency import GraphConfig, adjacency, normalised
from dpvp_jax.baselines.towers import Towers, Vectors
from dpvp_jax.bpr import Pairs, bpr_stage
from dpvp_jax.mlp import Mlp
from reco_core.data.orders import Orders
from reco_core.errors import UserError
from reco_core.models.base import Index, Stage
from reco_core.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class SvdGcnConfig(GraphConfig):
    rank: int = setting(100, "Singular vectors kept.", low=1, high=4096)
    alpha: float = setting(3.0, "Added to each degree; it sharpens the spectrum.", low=0)
    beta: float = setting(2.0, "A vector's weight is exp(beta * its value).", low=0, high=50)
    time_embedding: bool = setting(False, "Whether the MLP also gets an embedding of the hour.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_embedding and self.head != "mlp":
            raise UserError("the time embedding is an input of the MLP; leave out --head=dot")


class SvdGcn(Towers):
    """The graph's smoothest eigenvectors, and one learned linear map for users and stores.

    The basis is saved with the weights: that of a later graph would be rotated against them.
    """

    config: SvdGcnConfig

    def setup(self) -> None:
        config, sizes = self.config, self.sizes
        self.user_basis = self.variable(
            "basis", "user_basis", jnp.zeros, (sizes.users, config.rank)
        )
        self.store_basis = self.variable(
            "basis", "store_basis", jnp.zeros, (sizes.stores, config.rank)
        )
        self.map = nn.Dense(config.dim, use_bias=False)
        self.mlp = Mlp((config.dim,) * (3 if config.time_embedding else 2))
        if config.time_embedding:
            self.hours = self.param("hours", nn.initializers.normal(0.1), (24, config.dim))

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        config, (users, stores, _) = self.config, self.sizes
        matrix = normalised(adjacency(log, config.food_nodes), config.alpha)
        values, vectors = top_eigenvectors(matrix, config.rank)
        basis = vectors[: users + stores] * np.exp(config.beta * (values - values.max()))
        basis /= np.sqrt(np.mean(basis**2))  # Of unit size, however many nodes there are.
        return [bpr_stage(log, config, (basis[:users], basis[users:]))]

    def vectors(self, graph: None) -> Vectors:
        return self.map(self.user_basis.value), self.map(self.store_basis.value)

    def pair_vectors(self, graph: Vectors, pairs: Pairs) -> Vectors:
        if self.is_initializing():
            self.user_basis.value, self.store_basis.value = graph
        users, stores = self.user_basis.value[pairs.user], self.store_basis.value[pairs.store]
        return self.map(users), self.map(stores)

    def mlp_scores(self, users: jax.Array, projected: jax.Array, hour: jax.Array) -> jax.Array:
        if self.config.time_embedding:
            projected = projected + self.mlp.project(2, self.hours)[hour, None]
        return super().mlp_scores(users, projected, hour)


def top_eigenvectors(matrix: scipy.sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's largest positive eigenvalues [rank] and vectors; zeros if it has fewer.

    For a graph of users and stores alone, they are its user-store block's singular values, and
    its left singular vectors above its right ones.
    """
    from scipy.sparse.linalg import eigsh  # Slow to import, and only training needs it.

    size = matrix.shape[0]
    if size <= 4 * rank:
        values, vectors = np.linalg.eigh(matrix.toarray())
    else:
        start = np.random.default_rng(0).standard_normal(size, dtype=np.float32)
        values, vectors = eigsh(matrix, rank, which="LA", v0=start, tol=1e-4)
    kept = np.argsort(-values)[: min(rank, np.count_nonzero(values > 1e-5))]
    missing = 0, rank - len(kept)
    return np.pad(values[kept], missing), np.pad(vectors[:, kept], ((0, 0), missing))
