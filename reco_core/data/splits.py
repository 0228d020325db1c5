"""Cutting a data set into what a model learns from and what it is measured on."""

import dataclasses
from typing import Literal, NamedTuple

import numpy as np

from reco_core.data import ragged
from reco_core.data.dataset import TEST, TRAIN, VALID, Dataset
from reco_core.data.orders import LONGEST_GAP, Orders
from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.settings import RunOptions

Catalogue = Literal["store", "item"]


@dataclasses.dataclass(frozen=True, eq=False)
class Holdout:
    """T targets, and all that may be known when they are predicted."""

    crowd: Orders
    """What graphs and statistics are built from."""
    history: Orders
    """Holds each target's user. It is `crowd` itself, unless the split is by user."""
    user: np.ndarray
    """int32 [T], rows of `history.users`."""
    time: np.ndarray
    """int64 [T]: when the order was placed or, for baskets, when the history ends."""
    starts: np.ndarray
    """int64 [T + 1]: target i is `wanted[starts[i]:starts[i + 1]]`."""
    wanted: np.ndarray
    """int32 catalogue rows: one store, or a basket, in which -1 is an item never seen before."""
    left_out: dict[str, int]
    """How many held-out orders are not targets, by reason."""
    negatives: np.ndarray | None = None
    """int32 [T, 99], where the data come with their own."""

    def __len__(self) -> int:
        return len(self.user)


class Split(NamedTuple):
    train: Orders
    valid: Holdout
    test: Holdout | None
    options: RunOptions
    """With the numbers of days filled in."""
    description: str


def split(dataset: Dataset, catalogue: Catalogue, options: RunOptions) -> Split:
    """By calendar day or, for baskets without times, by user."""
    log = dataset.orders
    if catalogue == "store" and log.clock != "time":
        raise UserError(
            f"{dataset.source}: the orders have no time of day, which store recommendations "
            "depend on; export the hour too, or name its column with --time_column"
        )
    if log.clock == "position":
        return _by_user(dataset, options)
    return _by_day(dataset, catalogue, options)


def later_orders(
    history: Orders, future: Orders, catalogue: Catalogue, negatives: np.ndarray | None = None
) -> Holdout:
    """The targets among `future`: known users' orders at known stores, or their first baskets."""
    user = history.users.rows_of(future.users)[future.user]
    rows = history.vocabulary(catalogue).rows_of(future.vocabulary(catalogue))
    if catalogue == "store":
        reason, fits = "unknown_store_orders", rows[future.store] >= 0
    else:
        reason, fits = "later_baskets", ragged.run_starts(future.user)
    known = user >= 0
    left_out = {"unknown_user_orders": int((~known).sum()), reason: int((known & ~fits).sum())}
    chosen = known & fits
    targets = future.select(chosen)
    if catalogue == "store":
        time, starts, wanted = targets.time, np.arange(len(targets) + 1), targets.store
    else:
        time, starts, wanted = np.full(len(targets), history.end), targets.starts, targets.item
    if negatives is not None:
        negatives = np.append(rows, np.int32(-1))[negatives[chosen]]
    return Holdout(history, history, user[chosen], time, starts, rows[wanted], left_out, negatives)


def last_baskets(log: Orders, crowd: np.ndarray, held_out: np.ndarray) -> Holdout:
    """The held-out users' last baskets as targets. Both masks are bool [users]."""
    last = np.append(log.user[1:] != log.user[:-1], True) & held_out[log.user]
    history = log.select((crowd | held_out)[log.user] & ~last).compact()
    holdout = later_orders(history, log.select(last), "item")
    return dataclasses.replace(
        holdout,
        crowd=history.select(crowd[log.users.rows_of(history.users)][history.user]),
        left_out={"single_basket_users": holdout.left_out["unknown_user_orders"]},
    )


def continued(
    dataset: Dataset, options: RunOptions, earlier: Dataset, earlier_options: RunOptions
) -> tuple[Dataset, RunOptions]:
    """Settles what is left open of a split, so that it holds out nothing that `earlier` trained on.

    Users keep their parts. Days are the usual numbers, or fewer if there is no room for those.
    """
    log, before = dataset.orders, earlier.orders
    if log.clock == before.clock == "position" and dataset.user_part is None:
        rows = before.users.rows_of(log.users)
        part = user_parts(earlier, earlier_options.seed)[rows]
        part[rows < 0] = _drawn_parts(int((rows < 0).sum()), options.seed)
        return dataclasses.replace(dataset, user_part=part), options
    if "position" in (log.clock, before.clock):
        return dataset, options
    assert earlier_options.valid_days is not None and earlier_options.test_days is not None
    room = log.end // DAY - before.end // DAY + earlier_options.valid_days
    room += earlier_options.test_days
    usual = _with_days(log, options)
    assert usual.valid_days is not None and usual.test_days is not None
    if usual.valid_days + usual.test_days > room > 0:
        gap = log.end // DAY - log.present // DAY
        half = (room + gap) // 2 if room > gap else room // 2
        spare = half if options.valid_days is None else max(room - options.valid_days, 0)
        options = options.fill(test_days=min(usual.test_days, spare))
        options = options.fill(valid_days=max(room - (options.test_days or 0), 1))
    return dataset, options


def user_parts(dataset: Dataset, seed: int) -> np.ndarray:
    """int8 [users]: TRAIN, VALID or TEST, as the data say or else as the seed draws."""
    given = dataset.user_part
    return _drawn_parts(len(dataset.orders.users), seed) if given is None else given


def _drawn_parts(users: int, seed: int) -> np.ndarray:
    """int8 [users]: 70% TRAIN, 10% VALID and 20% TEST."""
    share = (np.random.default_rng(seed).permutation(users) + 0.5) / max(users, 1)
    return np.digitize(share, [0.7, 0.8]).astype(np.int8)


def _with_days(log: Orders, options: RunOptions) -> RunOptions:
    """An eighth of the log each, up to two weeks; validation reaches back to a day with orders.

    A stray date changes little: a gap counts as two weeks at most, and a part spans a last one.
    """
    day, present = log.time // DAY, log.present // DAY
    days = day.min() + np.flatnonzero(np.bincount(day - day.min()))
    length = np.diff(days[days <= present]).clip(max=LONGEST_GAP).sum() + 1
    usual = int(np.clip(round(length / 8), 1, 14))
    options = options.fill(test_days=usual + int(days[-1]) - present)
    test_cut = days[-1] + 1 - (options.test_days or 0)
    reach = test_cut - days[days < test_cut][-1] if test_cut > days[0] else 0
    return options.fill(valid_days=int(max(usual + max(test_cut - 1 - present, 0), reach)))


def _by_user(dataset: Dataset, options: RunOptions) -> Split:
    log, part = dataset.orders, user_parts(dataset, options.seed)
    if options.valid_days is not None or options.test_days is not None:
        raise UserError(
            f"{dataset.source}: these baskets have no dates, so they are split by user; "
            "remove --valid_days and --test_days"
        )
    has_target = np.diff(log.user_starts) > 1
    if not all(has_target[part == needed].any() for needed in (TRAIN, VALID)):
        raise UserError(
            f"{dataset.source}: too few users to split, as training and validation each need one "
            "with two baskets or more; add users"
        )
    valid, test = (
        last_baskets(log, part == TRAIN, part == one) if has_target[part == one].any() else None
        for one in (VALID, TEST)
    )
    assert valid is not None
    counts = np.bincount(part, minlength=3)
    description = "{:,} users train, {:,} validate and {:,} test".format(*counts)
    return Split(log.select(part[log.user] == TRAIN).compact(), valid, test, options, description)


def _by_day(dataset: Dataset, catalogue: Catalogue, options: RunOptions) -> Split:
    log = dataset.orders
    day = log.time // DAY
    first, end = int(day.min()), int(day.max()) + 1
    options = _with_days(log, options)
    assert options.valid_days is not None and options.test_days is not None
    if dataset.negatives is not None and (options.valid_days, options.test_days) != (1, 1):
        raise UserError(
            f"{dataset.source} comes with its own split; remove --valid_days and --test_days"
        )
    test_cut = end - options.test_days
    valid_cut = test_cut - options.valid_days
    if valid_cut <= first:
        raise UserError(
            f"{dataset.source}: the log covers {end - first} day(s), too few to train before "
            f"{options.valid_days} of validation and {options.test_days} of test; "
            "give a longer log, or lower --valid_days or --test_days (which may be 0)"
        )

    def holdout(start: int, stop: int, flag: str) -> Holdout:
        window = (day >= start) & (day < stop)
        given = None if dataset.negatives is None else dataset.negatives[window[day > 0]]
        made = later_orders(log.select(day < start).compact(), log.select(window), catalogue, given)
        if not len(made):
            raise UserError(
                f"{dataset.source}: nothing to measure on {_dates(start, stop)}, as no order then "
                f"is by a user{' and at a store' * (catalogue == 'store')} seen before; "
                f"raise --{flag}, or check the log's last dates"
            )
        return made

    valid = holdout(valid_cut, test_cut, "valid_days")
    test = holdout(test_cut, end, "test_days") if options.test_days else None
    description = f"train on {_dates(first, valid_cut)}, validate on {_dates(valid_cut, test_cut)}"
    if test is not None:
        description += f", test on {_dates(test_cut, end)}"
    if dataset.negatives is not None:
        description = "the data's own training, validation and test files"
    return Split(valid.history, valid, test, options, description)


def _dates(start: int, stop: int) -> str:
    first, last = np.datetime64(start, "D"), np.datetime64(stop - 1, "D")
    return str(first) if first == last else f"{first} to {last}"
