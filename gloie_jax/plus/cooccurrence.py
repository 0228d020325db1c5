"""The graph of items that the same people buy."""

import numpy as np
import scipy.sparse

from gloie_jax.plus.ledger import Ledger
from reco_core.data import ragged

REACH = 16
"""An item is paired with this many that its user discovered next, so work is linear in lines."""


def cooccurrence(ledger: Ledger, users: np.ndarray, neighbours: int) -> scipy.sparse.csr_array:
    """[items, items]: each item's strongest neighbours among the bool [users] chosen.

    A row sums to 1, or is empty.
    """
    log, items = ledger.log, len(ledger.log.items)
    user = log.user[log.line_order]
    kept = (ledger.previous_line < 0) & users[user]
    user, item = user[kept], log.item[kept]
    pairs = scipy.sparse.csr_array((items, items), dtype=np.float32)
    for gap in range(1, REACH + 1):
        same = np.flatnonzero(user[gap:] == user[:-gap])
        ones = np.ones(len(same), dtype=np.float32)
        pairs += scipy.sparse.csr_array((ones, (item[same], item[same + gap])), pairs.shape)
    edges = (pairs + pairs.T).tocoo()
    weight = edges.data / np.sqrt(np.bincount(item, minlength=items) + 5)[edges.col]
    ranked = np.lexsort((-weight, edges.row))
    top = ranked[ragged.places(edges.row[ranked]) < neighbours]
    row, weight = edges.row[top], weight[top]
    weight = (weight / np.bincount(row, weight)[row]).astype(np.float32)
    return scipy.sparse.csr_array((weight, (row, edges.col[top])), pairs.shape)
