"""Cells that list an order's items."""

import ast
import collections
import re
from collections.abc import Callable, Sequence

import numpy as np

from reco_core.data import ragged
from reco_core.reading.cells import LIST_MARK, Cells, matches, text_of

_SEPARATORS = ("\n", "|", ";", ",", "，", "、")  # noqa: RUF001
_COUNT = r"\d+ ?[x×] +"  # noqa: RUF001
_TRAILING_COUNT = r" +\(?[x×] ?\d+\)?"  # noqa: RUF001
_LITERAL = r"(?s)^\[.*\]$"


def separator_of(cells: Cells, orders: Callable[[], int], *, plural: bool) -> str:
    """What separates the items in a cell; "" if each cell is one item, commas and all.

    `orders` counts the rows' orders, and `plural` says that the header is a word like "Items".
    """
    values = cells.values.filter(matches(cells.values, f"^[^{LIST_MARK}]"))
    if not len(values):
        return ""
    if matches(values, _LITERAL).all():
        return ","
    if matches(values, f"^{_COUNT}").mean() > 0.9:
        between = (one for one in _SEPARATORS if matches(values, f"[{one}] *{_COUNT}").any())
        return next(between, ",")
    present = [one for one in _SEPARATORS if matches(values, f"[{one}]").any()]
    if not present:
        return ""
    # An export with a row for each item has orders of several rows.
    row_each = orders() >= 0.9 * len(cells)
    if not plural and not row_each:
        return ""
    sample = values[:20_000].to_pylist()
    present.sort(key=lambda one: -sum(one in text for text in sample))
    return next((one for one in present if (plural and row_each) or _joins_items(sample, one)), "")


def split(cells: Cells, separator: str) -> tuple[np.ndarray | None, Cells]:
    """The items of all cells, after the row that each came from; None if no cell is a list."""
    if not separator and not matches(cells.values, f"^{LIST_MARK}").any():
        return None, cells
    texts = cells.objects
    filled = max(np.count_nonzero(texts), 1)
    counted = matches(cells.values, f"^{_COUNT}").sum() / filled > 0.9
    trailing = matches(cells.values, f"{_TRAILING_COUNT}$").sum() / filled > 0.9
    lists = [_items(text, separator, counted, trailing) or [""] for text in texts]
    flat = Cells.of_objects(item for items in lists for item in items)
    row, place = ragged.members(ragged.starts_of(np.array([*map(len, lists)], int)), cells.codes)
    return row, flat[place]


def _items(text: str, separator: str, counted: bool, trailing: bool) -> list[str]:
    """
    >>> _items("1 x Salt, sea, 2 x Tea", ",", True, False), _items("[2, 249]", ",", False, False)
    (['Salt, sea', 'Tea'], ['2', '249'])
    """
    if text.startswith(LIST_MARK):
        return text[1:].split(LIST_MARK)
    if text[:1] + text[-1:] in ("[]", "{}") and separator == ",":
        if "'" not in text and '"' not in text:
            return [part.strip() for part in text[1:-1].split(",")]
        try:
            return [text_of(one) for one in ast.literal_eval(f"[{text[1:-1]}]")]
        except (ValueError, SyntaxError, TypeError, RecursionError):
            pass
    between = re.escape(separator)
    if counted:
        parts = re.split(rf"(?i)(?:^|{between}\s*){_COUNT}", text)
    elif trailing:
        parts = re.split(rf"(?i){_TRAILING_COUNT}\s*(?:{between}|$)", text)
    else:  # Not inside brackets: "Pizza (large, thin), Tea".
        parts = re.split(rf"{between}(?![^(]*\))", text) if ")" in text else text.split(separator)
    return [item for part in parts if (item := part.strip())]


def _joins_items(texts: Sequence[str], separator: str) -> bool:
    """Whether the parts of cells behave as items do, which the parts of "Salt, sea" do not.

    Items are also ordered alone, or else they stand first in one list and later in another.
    """
    lists = [_items(text, separator, False, False) for text in texts]
    alone = {items[0] for items in lists if len(items) == 1}
    several = [items for items in lists if len(items) > 1]
    free = alone | {items[0] for items in several}
    later = collections.Counter(item for items in several for item in items[1:])
    return sum(count for item, count in later.items() if item in free) > later.total() / 2
