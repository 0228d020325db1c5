"""Adding later orders to a log."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.data.periods import DAY
from reco_core.errors import notices

_BASE = np.uint64(0x9E3779B97F4A7C15)
"""Odd, so that its powers lose no bits of a digest as they wrap around."""


def merge(log: Orders, later: Orders) -> Orders:
    """`log` with more orders, of known or new users. Its stores and items stay as they are.

    An order that the log already holds is not counted twice.
    """
    return extended(log, later.select(~repeated(log, later)))


def extended(log: Orders, later: Orders) -> Orders:
    """`log` with all of `later`. Where either has no times, added baskets follow the known ones."""
    if not len(later):
        return log
    later = later.compact()
    users = log.users.union(later.users)
    log = dataclasses.replace(log, users=users, user=users.rows_of(log.users)[log.user])
    later = _in_terms_of(log, later)
    if "position" in (log.clock, later.clock):
        later = dataclasses.replace(later, time=_times_after(log, later))
    else:  # Less its unknown items, an order may turn out to be one that was merged before.
        later = later.select(~repeated(log, later))
    both = dataclasses.replace(
        log,
        user=np.concatenate([log.user, later.user]),
        store=np.concatenate([log.store, later.store]),
        time=np.concatenate([log.time, later.time]),
        starts=np.concatenate([log.starts, later.starts[1:] + log.starts[-1]]),
        item=np.concatenate([log.item, later.item]),
    )
    both = both.select(np.lexsort([both.time, both.user]))
    users, user = both.users.compact(both.user)
    return dataclasses.replace(both, users=users, user=user)


def repeated(log: Orders, later: Orders) -> np.ndarray:
    """bool [later]: the orders that `log` already holds.

    Baskets without times are new ones alone, unless most known users' lists begin with the log's:
    with all of them (whole histories), or with the latest, two of which differ (moving windows).
    """
    rows = log.users.rows_of(later.users)
    theirs = log.select(ragged.members(log.user_starts, rows[rows >= 0])[1])
    if not (log.items and later.items):
        later, theirs = (dataclasses.replace(o, starts=o.starts * 0) for o in (later, theirs))
    if "position" not in (log.clock, later.clock):
        return np.isin(digests(later), digests(theirs))
    known = np.append(np.diff(log.user_starts), 0)[rows]
    later = _with_items_of(log, later)  # As the log holds the baskets that were merged before.
    kept = np.diff(later.starts) > 0
    held = np.zeros(len(later), dtype=bool)
    held[kept] = _resent(later.user[kept], contents(later)[kept], known, contents(theirs))
    return held


def _resent(
    user: np.ndarray, baskets: np.ndarray, known: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """bool [baskets], for the arguments of `_overlaps`. A few overlap by chance, so users vote."""
    place, overlap = ragged.places(user), _overlaps(user, baskets, known, earlier)
    same = place < overlap[user]
    varied = np.zeros(len(known), dtype=bool)
    varied[user[same & (place > 0) & (baskets != np.roll(baskets, 1))]] = True
    whole, partial = (overlap == known) & (known > 0), overlap < known
    same &= whole[user] | (2 * (varied & partial).sum() > partial.sum())
    return same & (2 * (whole | varied).sum() > (known > 0).sum()) & (same.sum() > 1)


def _overlaps(
    user: np.ndarray, baskets: np.ndarray, known: np.ndarray, earlier: np.ndarray
) -> np.ndarray:
    """int [users]: the longest run that ends a user's `earlier` baskets and begins their `baskets`.

    Both are digests, user by user; `known` counts each user's earlier ones. Runs are compared by a
    polynomial hash, which running sums give for every length at once.
    """
    place, starts = ragged.places(user), ragged.starts_of(known)
    sums, earlier_sums = (
        np.cumsum(np.append(np.uint64(0), values * _BASE ** places.astype(np.uint64)))
        for values, places in (
            (baskets, place),
            (earlier, ragged.places(np.repeat(np.arange(len(known)), known))),
        )
    )
    end = np.flatnonzero(place < known[user])
    owner, length = user[end], place[end] + 1
    beginning = sums[end + 1] - sums[end + 1 - length]
    ending = earlier_sums[starts[owner + 1]] - earlier_sums[starts[owner + 1] - length]
    equal = beginning * _BASE ** (known[owner] - length).astype(np.uint64) == ending
    longest = np.zeros(len(known), dtype=np.int64)
    np.maximum.at(longest, owner[equal], length[equal])
    return longest


def digests(log: Orders) -> np.ndarray:
    """uint64 [N]: equal for orders with the same raw user, store, time and items."""
    mix = functools.partial(pd.util.hash_array, categorize=False)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(log.items.ids)[log.item])])
    digest = mix(log.time) + np.diff(sums[log.starts])
    digest = mix(digest) + mix(log.users.ids)[log.user]
    return mix(digest) + mix(log.stores.ids)[log.store] if log.stores else digest


def contents(log: Orders) -> np.ndarray:
    """`digests` that leave the time out."""
    return digests(dataclasses.replace(log, time=log.time * 0))


def _with_items_of(log: Orders, later: Orders) -> Orders:
    """`later` less the items that `log` lacks, which may leave a basket empty."""
    item = log.items.rows_of(later.items)[later.item]
    lengths = np.bincount(later.line_order[item >= 0], minlength=len(later))
    # Both vocabularies are in hash order, so a basket's items still ascend.
    return dataclasses.replace(
        later, items=log.items, starts=ragged.starts_of(lengths), item=item[item >= 0]
    )


def _in_terms_of(log: Orders, later: Orders) -> Orders:
    """`later` in the log's vocabularies, less the stores and items that those lack."""
    item = log.items.rows_of(later.items)
    store = log.stores.rows_of(later.stores)
    unknown: dict[Entity, np.ndarray] = {
        "store": later.stores.ids[store < 0],
        "item": later.items.ids[item < 0],
    }
    for kind, ids in unknown.items():
        if len(ids) and log.vocabulary(kind):
            notices.warning(
                "Left out %d %s id(s) that the model does not know, such as %r.",
                *(len(ids), kind, ids[0]),
            )
    moved = dataclasses.replace(
        _with_items_of(log, later),
        users=log.users,
        stores=log.stores,
        user=log.users.rows_of(later.users)[later.user],
        store=store[later.store] if log.stores else later.store,
    )
    return moved.select(moved.store >= 0 if log.stores else np.diff(moved.starts) > 0)


def _times_after(log: Orders, later: Orders) -> np.ndarray:
    """In a log with times, a user's added baskets come at the usual pace and end with the log."""
    place, known = ragged.places(later.user), np.diff(log.user_starts)[later.user]
    if log.clock == "position":
        return known + place
    gaps = np.diff(log.time)[np.diff(log.user) == 0]
    pace = int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else DAY
    times = log.present - (np.bincount(later.user)[later.user] - 1 - place) * pace
    latest = log.time[log.user_starts[later.user + 1] - 1]
    return np.where(known > 0, np.maximum(times, latest), times)
