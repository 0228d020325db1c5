"""What reading `--data` gives: the orders, and what their source says about them."""

import dataclasses

import numpy as np

from reco_core.data.orders import Orders
from reco_core.settings import ReadOptions

TRAIN, VALID, TEST = range(3)


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    orders: Orders
    source: str
    """What to call the data in messages and reports; never a full path."""
    simulated: bool = False
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    """The options as the reader settled them, to read the same shop's later files alike."""
    notes: tuple[str, ...] = ()
    """Sentences for the user: which column took which role; which rows were left out, and why."""
    user_part: np.ndarray | None = None
    """int8 [users]: TRAIN, VALID or TEST, where the source comes split by user."""
    negatives: np.ndarray | None = None
    """int32 [held-out orders, 99], where the source comes split by order with its own sampled
    negatives. Its training orders are then on day 0, validation on day 1 and test on day 2, and
    there is a row of store rows (-1 for none) for each order after day 0, in `orders`' sequence."""
