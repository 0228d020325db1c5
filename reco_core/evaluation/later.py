"""Which of a later file's orders can measure a saved model."""

import dataclasses

import numpy as np

from reco_core.data.dataset import TEST, VALID, Dataset
from reco_core.data.merging import digests, merge
from reco_core.data.orders import Orders
from reco_core.data.splits import Holdout, later_orders
from reco_core.errors import UserError, notices
from reco_core.run import Recipe


def own_holdout(recipe: Recipe) -> Holdout:
    if recipe.split.test is None:
        raise UserError("this run held out no test orders; give later orders as --data")
    return recipe.split.test


def holdout_in(recipe: Recipe, later: Dataset) -> Holdout:
    """Targets that the model has never seen, with the whole saved log as history."""
    log, new = recipe.dataset.orders, later.orders
    if np.array_equal(digests(new), digests(log)):
        notices.warning("%s is the log that was trained on; measuring its test part.", later.source)
        return own_holdout(recipe)
    if new.clock == "position":
        held = _last_baskets(log, later)
    else:
        unseen = new.time > (log.end if log.clock != "position" else -np.inf)
        held = later_orders(log, new.select(unseen), recipe.task.catalogue)
        if seen := int((~unseen).sum()):
            notices.warning("Left out %d orders that are not after the saved log's end.", seen)
    if not len(held):
        raise UserError(
            f"{later.source}: nothing to measure, as no order is both later than the saved log "
            "and by a user it knows; give later orders"
        )
    return held


def _last_baskets(log: Orders, later: Dataset) -> Holdout:
    """Each user's last basket, after their earlier ones, unless the saved log has it already."""
    new = later.orders
    if later.user_part is not None:
        part = TEST if (later.user_part == TEST).any() else VALID
        new = new.select(later.user_part[new.user] == part)
    known = np.isin(digests(new), digests(log))
    last = np.append(new.user[1:] != new.user[:-1], True)
    history = merge(log, new.select(~last & ~known).compact())
    held = later_orders(history, new.select(last & ~known), "item")
    return dataclasses.replace(held, crowd=history)
