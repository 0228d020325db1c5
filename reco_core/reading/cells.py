"""A column of a table as dictionary-encoded text, so that each distinct value is read once."""

import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.data import ragged

LIST_MARK = "\x1f"
"""Stands before each element of a cell that held a list."""
_EXACT = 1e15
"""A spreadsheet keeps 15 digits of a number, and a float64 hardly more."""


@dataclasses.dataclass(frozen=True, eq=False)
class Cells:
    """Row i holds `values[codes[i]]`. The values are distinct and trimmed; "" is a blank."""

    codes: np.ndarray
    """int32 [rows]."""
    values: pa.Array
    zone: str | None = None
    """The time zone of a typed column of times, whose values are written in UTC."""

    @classmethod
    def of(cls, column: pa.Array | pa.ChunkedArray) -> Self:
        """Any Arrow column, as text."""
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            known = cls.concat([cls.of(column.dictionary), cls.blanks(1)])
            return known[column.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
        if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
            column = _as_text(column)
        codes, distinct = _encoded(column)
        text = pc.utf8_trim(_as_text(distinct), _SPACES)
        if pa.types.is_integer(column.type) or text.equals(distinct):
            return cls(codes, text)
        return cls.numbered(codes, text, getattr(column.type, "tz", None))

    @classmethod
    def numbered(cls, codes: np.ndarray, values: pa.Array, zone: str | None = None) -> Self:
        """From values among which some may be equal."""
        code, distinct = _encoded(values)
        return cls(code[codes], distinct, zone)

    @classmethod
    def of_objects(cls, values: Iterable[Any]) -> Self:
        return cls.of(pa.array([text_of(value) for value in values], pa.string()))

    @classmethod
    def blanks(cls, rows: int) -> Self:
        return cls(np.zeros(rows, dtype=np.int32), pa.array([""] if rows else [], pa.string()))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) < 2:
            return parts[0] if parts else cls.blanks(0)
        code, values = _encoded(pa.concat_arrays([part.values for part in parts]))
        own = np.split(code, np.cumsum([len(part.values) for part in parts[:-1]]))
        codes = np.concatenate([new[part.codes] for new, part in zip(own, parts, strict=True)])
        return cls(codes, values, parts[0].zone)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        """The chosen rows, with only the values that occur in them."""
        codes = self.codes[rows]
        used = np.zeros(len(self.values), dtype=bool)
        used[codes] = True
        if used[: (count := np.count_nonzero(used))].all():
            return dataclasses.replace(self, codes=codes, values=self.values[:count])
        codes = (np.cumsum(used, dtype=np.int32) - 1)[codes]
        return dataclasses.replace(self, codes=codes, values=self.values.filter(used))

    def recoded(self, values: pa.Array) -> Self:
        """The same rows, with each value replaced by its counterpart; some may now be equal."""
        return self if values.equals(self.values) else self.numbered(self.codes, values, self.zone)

    def beside(self, other: Self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's number among the distinct pairs of values, then the pairs' two codes."""
        width = max(len(other.values), 1)
        number, pairs = pd.factorize(self.codes.astype(np.int64) * width + other.codes)
        return number.astype(np.int32), pairs // width, pairs % width

    def equal_to(self, text: str) -> np.ndarray:
        """bool [rows]."""
        return self.codes == pc.index(self.values, text).as_py()

    def matching(self, pattern: str) -> np.ndarray:
        """bool [rows]."""
        return matches(self.values, pattern)[self.codes]

    @property
    def blank(self) -> np.ndarray:
        return self.equal_to("")

    @property
    def objects(self) -> np.ndarray:
        """object [values], each a str."""
        return self.values.to_numpy(zero_copy_only=False)


class BadValue(Exception):
    """A value that cannot be read. Whoever knows its row turns this into a `UserError`."""

    def __init__(self, values: pa.Array, bad: np.ndarray, problem: str) -> None:
        self.bad = bad
        """bool [values]."""
        self.values = values
        self.problem = problem
        """What follows the quoted value in the message: its fault, then the fix."""

    def about(self, code: int) -> str:
        text = self.values[int(code)].as_py()
        return f"{text[:60]!r} {self.problem}"


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    """bool [values]: which contain the regular expression, in any case."""
    found = pc.match_substring_regex(values, pattern, ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def text_of(value: Any) -> str:
    """A Python value as a cell.

    >>> [text_of(value) for value in (17850.0, np.int64(7), None, float("nan"), 2.0**60)]
    ['17850', '7', '', '', '1.1529215046068470e+18']
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return "".join(LIST_MARK + text_of(one) for one in value)
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        exact = 2**24 if isinstance(value, np.float32) else _EXACT
        return str(int(value)) if abs(float(value)) < exact else f"{value:.16e}"
    if isinstance(value, datetime.timedelta):
        return str(datetime.timedelta(seconds=round(value.total_seconds())))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


_SPACES = " \t\r\n\xa0\u2009\u200b\u202f\u3000\ufeff"


def _encoded(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary


def _as_text(column: pa.Array) -> pa.Array:
    kind, types = column.type, pa.types
    if types.is_timestamp(kind):
        text = column.cast(pa.timestamp("s"), safe=False).cast(pa.string())
        text = pc.binary_join_element_wise(text, "Z", "") if kind.tz else text
    elif types.is_list(kind) or types.is_large_list(kind):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        lists = pa.LargeListArray.from_arrays(ragged.starts_of(lengths), _as_text(column.flatten()))
        text = pc.utf8_replace_slice(pc.binary_join(lists, LIST_MARK), 0, 0, LIST_MARK)
        text = pc.if_else(lengths > 0, text, "")
    elif types.is_floating(kind):
        text = pa.array(map(text_of, column.to_numpy(zero_copy_only=False)), pa.string())
    elif types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.string())
    else:
        text = pa.array(map(text_of, column.to_pylist()), pa.string())
    return text.fill_null("")
