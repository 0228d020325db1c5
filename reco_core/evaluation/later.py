"""Which of a later file's orders can measure a saved model."""

import numpy as np

from reco_core.data.dataset import TEST, VALID, Dataset
from reco_core.data.merging import contents, digests, extended, repeated
from reco_core.data.orders import Column, Orders
from reco_core.data.periods import DAY
from reco_core.data.splits import Holdout, later_orders
from reco_core.errors import UserError, notices
from reco_core.run import Recipe


def own_holdout(recipe: Recipe) -> Holdout:
    if recipe.split.test is None:
        raise UserError("this run held out no test orders; give later orders as --data")
    return recipe.split.test


def holdout_in(recipe: Recipe, log: Orders, later: Dataset) -> Holdout:
    """Targets that come after `log`, which is all of their history."""
    new, trained = later.orders, recipe.dataset.orders
    if not len(new):
        raise UserError(f"{later.source}: there are no orders to measure; give later orders")
    if len(new) == len(trained) and np.array_equal(digests(new), digests(trained)):
        notices.warning("%s is the log that was trained on; measuring its test part.", later.source)
        return own_holdout(recipe)
    if new.clock == "position":
        held = _last_baskets(log, _held_out_part(recipe.dataset, later))
    else:
        unseen = _after(log, new)
        held = later_orders(log, new.select(unseen), recipe.task.catalogue)
        if seen := int((~unseen).sum()):
            notices.warning("Left out %d orders that are not after the saved log's end.", seen)
    if not len(held):
        raise UserError(
            f"{later.source}: nothing to measure, as no order is both later than the saved log "
            "and by a user it knows; give later orders"
        )
    return held


def _after(log: Orders, new: Orders) -> np.ndarray:
    """bool [new]: after the log's present, and after any stray order of their own user's.

    A log without hours may hold any order of its last day.
    """
    if log.clock == "position":
        return ~repeated(log, new)
    latest = np.append(log.time[log.user_starts[1:] - 1], 0)[log.users.rows_of(new.users)]
    known = np.maximum(latest, log.present)[new.user]
    return new.time > known + (DAY - 1 if log.clock == "date" else 0)


def _held_out_part(trained: Dataset, later: Dataset) -> Orders:
    """Of a file split by user, the last part. An id from another saved part is someone else."""
    new = later.orders
    if later.user_part is None:
        return new
    part, title = (TEST, "test") if (later.user_part == TEST).any() else (VALID, "validate")
    ids = new.users.ids
    if trained.user_part is not None:
        saved = np.append(trained.user_part, np.int8(part))[trained.orders.users.rows(ids)]
        ids = np.where(saved == part, ids, f"{title}/" + ids)
    new = new.select(later.user_part[new.user] == part)
    if not len(new):
        raise UserError(f"{later.source}: it has only a train part; add validate or test")
    return Orders.from_lines(
        user=Column(new.user[new.line_order], ids),
        item=Column(new.item, new.items.ids),
        time=new.time[new.line_order],
        clock="position",
    )


def _last_baskets(log: Orders, new: Orders) -> Holdout:
    """Each user's last basket, after their earlier ones, unless the saved log has it already."""
    new = new.select(~(repeated(log, new) | _excerpts(log, new)[new.user]))
    last = np.diff(new.user, append=-1) != 0
    return later_orders(extended(log, new.select(~last)), new.select(last), "item")


def _excerpts(log: Orders, new: Orders) -> np.ndarray:
    """bool [new's users]: whose baskets all stand, in a row, in `log`, as an older export's do.

    A few may by chance, so none counts unless most of the known users with several baskets do.
    """
    ours, theirs = contents(log), contents(new)
    rows = log.users.rows_of(new.users)
    inside, several = np.zeros(len(rows), dtype=bool), np.diff(new.user_starts) > 1
    for user in np.flatnonzero(rows >= 0):
        whole = ours[slice(*log.user_starts[rows[user] : rows[user] + 2])]
        inside[user] = theirs[slice(*new.user_starts[user : user + 2])].tobytes() in whole.tobytes()
    return inside & (2 * (inside & several).sum() > ((rows >= 0) & several).sum())
