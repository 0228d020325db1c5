"""What other people's orders say of each item: when it is bought again, and what it leads to."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gloie_jax.plus.ledger import Ledger
from reco_core.data import ragged

MOST_PURCHASES = 4
"""Only a user's first so many purchases of an item lead anywhere, so no one habit dominates."""
MOST_PAIRS = 2_000_000
"""Beyond this many pairs of lines, the largest baskets are left out. They say least per pair."""


class Crowd(NamedTuple):
    """Statistics of N items, each with L leads: the items that follow it, then its companions."""

    cycle: Any
    """float32 [N, 5]: the mean of log(1 + gap) between a user's purchases, in baskets and in days;
    the same two's deviations; and from 0 to 1, how many gaps these rest on."""
    lead: Any
    """int32 [N, L]; -1 for none."""
    evidence: Any
    """float32 [N, 3, L]: the logs of each lead's rate, count and lift."""


def crowd_of(ledger: Ledger, users: np.ndarray, leads: int) -> Crowd:
    """From the bool [users] chosen, with so many leads of each kind."""
    log = ledger.log
    chosen = users[log.user]
    followed = chosen & ~np.roll(ragged.run_starts(log.user), -1)
    kinds = [
        _leads(ledger, np.flatnonzero(orders), ahead, leads)
        for orders, ahead in ((followed, 1), (chosen, 0))
    ]
    lead, evidence = (np.concatenate(parts, axis=-1) for parts in zip(*kinds, strict=True))
    return Crowd(_cycles(ledger, chosen), lead, evidence)


def _cycles(ledger: Ledger, orders: np.ndarray) -> np.ndarray:
    log = ledger.log
    again = np.flatnonzero((ledger.previous_line >= 0) & orders[log.line_order])
    item, items = log.item[again], len(log.items)
    count = np.bincount(item, minlength=items)
    gaps = np.log1p(ledger.habit[again][:, [2, 4]]).T
    means = [np.bincount(item, gap, items) / np.maximum(count, 1) for gap in gaps]
    deviations = [
        np.sqrt((np.bincount(item, (gap - mean[item]) ** 2, items) + 1) / (count + 1))
        for gap, mean in zip(gaps, means, strict=True)
    ]
    return np.stack([*means, *deviations, count / (count + 2)], axis=1, dtype=np.float32)


def _leads(
    ledger: Ledger, orders: np.ndarray, ahead: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The items most often, beyond chance, in the basket `ahead` of one of `orders` with each."""
    log, items = ledger.log, len(ledger.log.items)
    early = ledger.habit[:, 0] <= MOST_PURCHASES
    pairs = np.diff(ragged.starts_of(early)[log.starts])[orders] * ledger.size[orders + ahead]
    cheapest = np.argsort(pairs, kind="stable")
    orders = np.sort(orders[cheapest[np.cumsum(pairs[cheapest]) <= MOST_PAIRS]])
    causes, effects = (
        scipy.sparse.csr_array((values, log.item, log.starts), (len(log), items), np.float32)[rows]
        for values, rows in ((early, orders), (np.ones(len(early)), orders + ahead))
    )
    met = (causes.T.tocsr() @ effects).tocoo()
    share = effects.sum(axis=0) / max(effects.nnz, 1)
    chance = (causes.T @ ledger.size[orders + ahead])[met.row] * share[met.col]
    kept = np.flatnonzero((met.data > 1.01 * chance) & (met.row != met.col))
    row, column, count, chance = met.row[kept], met.col[kept], met.data[kept], chance[kept]
    # An excess counts by its size and by how surely it is not luck.
    merit = (count - chance) / np.sqrt(1 + chance)
    ranked = np.argsort(row + 1 / (2 + merit), kind="stable")
    top = ranked[ragged.places(row[ranked]) < width]
    row, count, chance = row[top], count[top], chance[top]
    rate = (count - chance) / (causes.sum(axis=0)[row] + 3)
    evidence = [
        ragged.table(row, np.log(a), (items, width), 0) for a in (rate, count, count / chance)
    ]
    lead = ragged.table(row, column[top], (items, width), -1)
    return lead.astype(np.int32), np.stack(evidence, axis=1, dtype=np.float32)
