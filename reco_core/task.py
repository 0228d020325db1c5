"""What tells the two recommenders apart."""

import dataclasses
from typing import Literal

from reco_core.models.registry import Registry


@dataclasses.dataclass(frozen=True)
class Task:
    command: str
    catalogue: Literal["store", "item"]
    """What is recommended. Stores are asked for at a time; items are not."""
    models: Registry
    default_model: str
    popular: str
    """The model that counts everyone's orders. It also answers for unknown users."""
    personal: str
    """The model that counts the user's own orders."""
