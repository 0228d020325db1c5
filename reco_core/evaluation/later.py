"""Which of a later file's orders can measure a saved model."""

import numpy as np

from reco_core.data.dataset import TEST, VALID, Dataset
from reco_core.data.merging import digests, extended, repeated
from reco_core.data.orders import Orders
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
        held = _last_baskets(log, later)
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
    """bool [new]. A log without hours may hold any order of its last day."""
    if log.clock == "position":
        return ~repeated(log, new)
    return new.time > log.end + (DAY - 1 if log.clock == "date" else 0)


def _last_baskets(log: Orders, later: Dataset) -> Holdout:
    """Each user's last basket, after their earlier ones, unless the saved log has it already."""
    new = later.orders
    if later.user_part is not None:
        part = TEST if (later.user_part == TEST).any() else VALID
        new = new.select(later.user_part[new.user] == part).compact()
    new = new.select(~repeated(log, new))
    last = np.diff(new.user, append=-1) != 0
    return later_orders(extended(log, new.select(~last)), new.select(last), "item")
