"""Cells that list an order's items."""

import ast
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.data import ragged
from reco_core.reading.cells import LIST_MARK, BadValue, Cells, matches, text_of

_SEPARATORS = ("\n", "|", ";", ",", "，", "、")  # noqa: RUF001
_COUNT = r"\d+ ?[xX×] +"  # noqa: RUF001
_TRAILING_COUNT = r" +\(?[xX×] ?\d+\)?"  # noqa: RUF001
_LITERAL = r"(?s)^(\[.*\]|\{.*\})$"


def separator_of(cells: Cells, orders: Callable[[], int], *, plural: bool) -> str:
    """What separates the items in a cell; "" if each cell is one item, commas and all.

    `orders` counts the rows' orders, and `plural` says that the header is a word like "Items".
    """
    values = cells.values[:50_000]
    values = values.filter(matches(values, f"^[^{LIST_MARK}]"))
    if not len(values):
        return ""
    if matches(values, r"(?s)^\[.*\]$").all():
        return ","
    if _mostly(values, f"^{_COUNT}"):
        for one in _SEPARATORS:
            if matches(values, f"[{one}] *{_COUNT}").any():
                return one
        if matches(values, r"^1\D").any():  # Else they are sizes, such as "8 x 10 print".
            return ","
    holding = {one: matches(values, f"[{one}]").sum() for one in _SEPARATORS}
    present = sorted(filter(holding.get, holding), key=lambda one: -holding[one])
    if not present:
        return ""
    # An export with a row for each item has orders of several rows.
    row_each = orders() >= 0.9 * len(cells)
    if plural and row_each:
        return present[0]
    return next((one for one in present if (plural or row_each) and _joins(values, one)), "")


def any_look_like_lists(ids: np.ndarray) -> bool:
    return bool(matches(pa.array(ids, pa.string()), f"[{''.join(_SEPARATORS)}]").any())


def split(cells: Cells, separator: str) -> tuple[np.ndarray | None, Cells]:
    """The items of all cells, after the row that each came from; None if no cell is a list.

    An empty list gives one blank item.
    """
    if not separator and not pc.starts_with(cells.values, LIST_MARK).true_count:
        return None, cells
    if (records := matches(cells.values, f"[\\[{LIST_MARK}] *\\{{[\"']")).any():
        raise BadValue(cells.values, records, "lists records; export a row for each item")
    owner, items = _lists(cells.values, separator)
    starts = ragged.starts_of(np.bincount(owner, minlength=len(cells.values)))
    row, place = ragged.members(starts, cells.codes)
    return row, items[place]


def _mostly(values: pa.Array, pattern: str) -> bool:
    sample = values[:50_000]
    return bool(matches(sample, pattern).sum() > 0.9 * matches(sample, ".").sum())


def _lists(values: pa.Array, separator: str) -> tuple[np.ndarray, Cells]:
    """The items of each value, after the value that each is in.

    >>> _lists(pa.array(["1 x Salt, sea, 2 x Tea"]), ",")[1].objects.tolist()
    ['Salt, sea', 'Tea']
    """
    if separator:
        values = pc.if_else(pc.starts_with(values, LIST_MARK), values, _marked(values, separator))
    lists = pc.split_pattern(values, LIST_MARK)
    owner, items = pc.list_parent_indices(lists).to_numpy(), Cells.of(lists.flatten())
    kept = ~items.blank
    kept |= ragged.run_starts(owner) & (np.bincount(owner, weights=kept)[owner] == 0)
    return owner[kept], items[kept]


def _marked(values: pa.Array, separator: str) -> pa.Array:
    """The values, with `LIST_MARK` in place of separators, counts and a list's brackets."""
    between = "".join(f"\\x{{{ord(character):x}}}" for character in separator)
    if _mostly(values, f"^{_COUNT}"):
        return pc.replace_substring_regex(values, rf"(^|{between}\s*){_COUNT}", LIST_MARK)
    if _mostly(values, f"{_TRAILING_COUNT}$"):
        return pc.replace_substring_regex(values, rf"{_TRAILING_COUNT}\s*({between}|$)", LIST_MARK)
    literal = matches(values, _LITERAL) & (separator == ",")
    quoted = literal & matches(values, "['\"]")
    bare = pc.if_else(literal & ~quoted, pc.utf8_slice_codeunits(values, 1, -1), values)
    marked = pc.replace_substring(bare, separator, LIST_MARK)
    if (awkward := quoted | matches(values, rf"\([^)]*{between}")).any():
        texts = [_carefully(text, separator) for text in bare.filter(awkward).to_pylist()]
        marked = pc.replace_with_mask(marked, awkward, pa.array(texts, pa.string()))
    return marked


def _carefully(text: str, separator: str) -> str:
    """Does not split inside quotes or round brackets: `["a, b"]`, `Pizza (big, thin), Tea`."""
    if re.match(_LITERAL, text):
        try:
            return text_of(ast.literal_eval(f"[{text[1:-1]}]"))
        except (ValueError, SyntaxError, TypeError, RecursionError):
            parts = re.findall(r'\s*(?:"([^"]*)"|([^,]+))', text[1:-1])
            return LIST_MARK.join(quoted or bare for quoted, bare in parts)
    return re.sub(rf"{re.escape(separator)}(?![^(]*\))", LIST_MARK, text)


def _joins(values: pa.Array, separator: str) -> bool:
    """Whether the parts of cells behave as items do, which the parts of "Salt, sea" do not.

    What stands later in one list is also ordered alone, or stands first in another.
    """
    owner, items = _lists(values, separator)
    first = ragged.run_starts(owner)
    later = items.codes[~first]
    return bool(np.isin(later, items.codes[first]).sum() > len(later) / 2)
