"""A model's variables, and the ids that their tables' rows stand for."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from reco_core.data.orders import ENTITIES, Entity, Orders
from reco_core.data.vocabulary import Vocabulary
from reco_core.models.base import Arrays
from reco_core.ops import mesh


def entity_of(path: Any) -> Entity | None:
    """Which vocabulary the variable at a pytree path has a row for each id of, if any."""
    names = [key.key for key in path if isinstance(key, jax.tree_util.DictKey)]
    return next((one for one in ENTITIES if names and names[-1].startswith(f"{one}_")), None)


def place_variables(variables: Arrays) -> Arrays:
    """Splits the tables over the devices, and gives each device the other variables whole."""
    return mesh.place(variables, split=lambda path: entity_of(path) is not None)


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    variables: Arrays
    """Flax collections, as nested dicts of NumPy arrays."""
    vocabularies: dict[Entity, Vocabulary]

    @classmethod
    def of(cls, variables: Arrays, log: Orders) -> Self:
        return cls(variables, {entity: log.vocabulary(entity) for entity in ENTITIES})

    def moved_to(self, log: Orders, fresh: Arrays = None) -> Arrays:
        """The variables for another log's ids. A new id's row is zero, or taken from `fresh`."""
        rows = {e: known.rows_of(log.vocabulary(e)) for e, known in self.vocabularies.items()}

        def move(path: Any, table: np.ndarray, blank: np.ndarray | None = None) -> np.ndarray:
            entity = entity_of(path)
            if entity is None or log.vocabulary(entity) is self.vocabularies[entity]:
                return table
            shape, known = (len(rows[entity]), *table.shape[1:]), rows[entity] >= 0
            moved = np.zeros(shape, table.dtype) if blank is None else blank.copy()
            moved[known] = table[rows[entity][known]]
            return moved

        return jax.tree_util.tree_map_with_path(move, self.variables, *filter(None, [fresh]))
