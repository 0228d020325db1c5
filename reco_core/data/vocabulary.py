"""Raw ids to row numbers and back."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct text ids, in the order of their hashes, with display names if there are any.

    That order depends on nothing but the ids, so neither the order of a file's rows nor the
    held-out days can change it, and a tie that goes to the lower row goes to a random id.

    >>> vocabulary = Vocabulary.of(["7", "007"])
    >>> rows = vocabulary.rows(["007", "unknown"])
    >>> vocabulary.ids[rows[0]], int(rows[1])
    ('007', -1)
    """

    ids: np.ndarray
    """object [N], each a str."""
    names: np.ndarray | None = None
    """object [N], each a str; empty where an id has no name."""

    @classmethod
    def of(cls, ids: Iterable[str] = (), names: Iterable[str] | None = None) -> Self:
        """Orders the ids. One that repeats keeps its first name."""
        text = np.fromiter(ids, dtype=object)
        first = np.flatnonzero(~pd.Index(text, dtype=object).duplicated())
        first = first[np.argsort(pd.util.hash_array(text[first], categorize=False))]
        return cls(text[first], None if names is None else np.fromiter(names, dtype=object)[first])

    def __len__(self) -> int:
        return len(self.ids)

    @functools.cached_property
    def _row_of(self) -> dict[str, int]:
        return dict(zip(self.ids.tolist(), range(len(self)), strict=True))

    def rows(self, ids: Iterable[str]) -> np.ndarray:
        """int32 rows of the ids; -1 for one that is unknown."""
        row_of = self._row_of
        return np.array([row_of.get(one, -1) for one in ids], dtype=np.int32)

    def rows_of(self, other: "Vocabulary") -> np.ndarray:
        """int32 [len(other)]: where each of the other's rows is here, or -1."""
        return np.arange(len(self), dtype=np.int32) if other is self else self.rows(other.ids)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """What to call each row in a sentence: its name, or else its id."""
        return self.ids if self.names is None else np.where(self.names == "", self.ids, self.names)

    def compact(self, used: np.ndarray) -> tuple["Vocabulary", np.ndarray]:
        """Keeps the rows that occur in `used`. Returns them, and `used` renumbered."""
        keep = np.zeros(len(self), dtype=bool)
        keep[used] = True
        if keep.all():
            return self, used
        kept = Vocabulary(self.ids[keep], None if self.names is None else self.names[keep])
        return kept, (np.cumsum(keep, dtype=np.int32) - 1)[used]

    def union(self, other: "Vocabulary") -> "Vocabulary":
        if (self.rows_of(other) >= 0).all():
            return self
        named = self.names is not None or other.names is not None
        names = [*self.labels, *other.labels] if named else None
        return Vocabulary.of([*self.ids, *other.ids], names)
