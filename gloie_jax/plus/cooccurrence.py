"""The graph of items that the same people buy."""

import numpy as np
import scipy.sparse

from gloie_jax.plus.ledger import Ledger
from reco_core.data import ragged

REACH = 16
"""An item is paired with this many that its user discovered next, so work is linear in lines."""
MOST_DISCOVERIES = 400_000
"""Users are in a random sequence, so the first so many discoveries are a sample of users."""
_LEVELS = 2**15


def cooccurrence(ledger: Ledger, users: np.ndarray, neighbours: int) -> scipy.sparse.csr_array:
    """[items, items]: each item's strongest neighbours among the bool [users] chosen.

    A neighbour weighs its meetings over the root of (its buyers + 5). A row sums to 1 or is empty.
    """
    log, items = ledger.log, len(ledger.log.items)
    user = log.user[log.line_order]
    kept = np.flatnonzero((ledger.previous_line < 0) & users[user])[:MOST_DISCOVERIES]
    user, item = user[kept], log.item[kept].astype(np.int64)
    # Sorting packed keys is several times faster than an argsort.
    bits, pairs = items.bit_length(), []
    for gap in range(1, REACH + 1):
        same = user[gap:] == user[:-gap]
        first, second = item[:-gap][same], item[gap:][same]
        pairs += [first << bits | second, second << bits | first]
    cells, mask = np.sort(np.concatenate(pairs)), (1 << bits) - 1
    opens = np.flatnonzero(ragged.run_starts(cells))
    meetings, cells = np.diff(opens, append=len(cells)), cells[opens]
    row, column = cells >> bits, cells & mask
    weight = meetings / np.sqrt(np.bincount(item, minlength=items) + 5)[column]
    starts = np.searchsorted(row, np.arange(items + 1))
    weakness = (_LEVELS / (1 + weight)).astype(np.int64)
    ranked = np.sort((row * _LEVELS + weakness) << bits | np.arange(len(row)) - starts[row])
    row, place = ragged.spans(starts[:-1], np.minimum(starts[1:], starts[:-1] + neighbours))
    top = starts[row] + (ranked[place] & mask)
    weight = (weight[top] / np.bincount(row, weight[top])[row]).astype(np.float32)
    return scipy.sparse.csr_array((weight, (row, column[top])), (items, items))
