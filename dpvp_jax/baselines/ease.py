"""EASE: Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", WWW 2019."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from reco_core.data import ragged
from reco_core.data.orders import Orders
from reco_core.errors import UserError
from reco_core.models.base import Evidence, Index, Model
from reco_core.ops.padding import bucket
from reco_core.settings import Config, setting

_CELLS_AT_ONCE = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True)
class EaseConfig(Config):
    ridge: float = setting(1.0, "Penalty on the squared weights (lambda).", low=1e-2)
    max_stores: int = setting(
        20_000, "Refuse more stores than this: memory grows with their square.", low=1
    )


class Ease(Model):
    """A ridge regression of each store on all the others, in closed form."""

    config: EaseConfig

    @classmethod
    def resolve(cls, config: Any, log: Orders) -> Any:
        _check_size(len(log.stores), config)
        return config

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        _check_size(len(log.stores), self.config)
        visits = log.counts("user", "store").sign()
        return Index(store_weights(visits, self.config.ridge), visits)

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> np.ndarray:
        """int32 [B, H]: each user's distinct stores, then -1."""
        owner, entry = ragged.members(index.host.indptr, users)
        width = bucket(int(np.bincount(owner).max(initial=0)), growth=4)
        return ragged.table(owner, index.host.indices[entry], (len(users), width), -1)

    def score(self, encoded: jax.Array, inputs: jax.Array, when: jax.Array) -> jax.Array:
        def add(total: jax.Array, stores: jax.Array) -> tuple[jax.Array, None]:
            return total + jnp.where(stores[:, None] >= 0, encoded[stores], 0), None

        return jax.lax.scan(add, jnp.zeros((len(inputs), len(encoded))), inputs.T)[0]

    def explain(
        self, encoded: jax.Array, inputs: jax.Array, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        terms = encoded[inputs[:, :, None], picks[:, None]] * (inputs[:, :, None] >= 0)
        past = jnp.take_along_axis(inputs, terms.argmax(axis=1), axis=1)
        return Evidence(jnp.where(terms.max(axis=1) > 0, past, -1))


def store_weights(visits: scipy.sparse.csr_array, ridge: float) -> np.ndarray:
    """float32 [stores, stores], with a zero diagonal: what a visit to one adds to another's score.

    It is worked out in place, in one such array.
    """
    from scipy.linalg import inv  # Slow to import.

    stores, back = visits.shape[1], visits.T.tocsr()
    gram, step = np.empty((stores, stores), np.float32), max(_CELLS_AT_ONCE // stores, 1)
    for first in range(0, stores, step):
        gram[first : first + step] = (back[first : first + step] @ visits).toarray()
    gram.flat[:: stores + 1] += ridge
    # The matrix is symmetric, and its transpose has the layout that LAPACK can overwrite.
    weights = inv(gram.T, overwrite_a=True, check_finite=False).T
    weights /= -weights.diagonal()
    np.fill_diagonal(weights, 0)
    return weights


def _check_size(stores: int, config: EaseConfig) -> None:
    if stores > config.max_stores:
        raise UserError(
            f"--model=ease needs about {8 * stores**2 / 1e9:.1f} GB for {stores:,} stores; "
            f"choose another model, or allow it with --max_stores={stores}"
        )
