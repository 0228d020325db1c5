"""Ids are text. This undoes only what a table of numbers, or a database, did to them."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reco_core.errors import UserError
from reco_core.reading.cells import BadValue, Cells, matches, text_of
from reco_core.settings import ReadOptions

_DECIMAL = r"^(-?(?:0|[1-9][0-9]*))\.0+$"
_WHOLE = r"^-?(0|[1-9][0-9]*)(\.0+)?$"
_ROUNDED = r"^[1-9][.,][0-9]+[eE]\+(0[7-9]|[1-3][0-9])$"
_GROUPED = "^(0|[1-9][0-9]{0,2}([,\xa0\u202f][0-9]{3})*)?$"
_LOST = "is an id that lost digits as a number; export or load the column as text"
_NULLS = pa.array([r"\N", "NULL", "null", "nan", "NaN", "None", "N/A", "n/a", "#N/A", "<NA>", "-"])
_GUESTS = r"^(guest|anonymous|walk.?in)( (user|customer|checkout))?$"


def id_text(value: Any, options: ReadOptions | None = None, role: str = "user") -> str:
    """A Python id as the reader would have read it; `options` are the settled ones.

    >>> [id_text(value) for value in (7, 17850.0, "17850.0", "007", " NA ")]
    ['7', '17850', '17850', '007', 'NA']
    """
    text = text_of(value).strip()
    if isinstance(value, str):
        whole = None if _names(options, role) else re.match(_DECIMAL, text)
        return whole[1] if whole else text
    if re.match(_ROUNDED, text):
        raise UserError(f"{text} {_LOST}")
    return text


def is_exact(cells: Cells, role: str, options: ReadOptions, inherited: ReadOptions | None) -> bool:
    """Whether a column's ids stand as written: by the flag, the training run or their look."""
    for said in (options, inherited):
        if said and said.exact_ids is not None:
            return _names(said, role)
    return _looks_exact(cells)


def would_change(cells: Cells, role: str) -> bool:
    """Whether any of these ids is one that only `exact_ids` keeps."""
    return without_nulls(cells, role) is not cells or bool(
        matches(cells.values, f"{_DECIMAL}|{_ROUNDED}").any()
    )


def _names(options: ReadOptions | None, role: str) -> bool:
    return options is not None and role in re.split(r"\W+", options.exact_ids or "")


def _looks_exact(cells: Cells) -> bool:
    """Whether `7.0` or `null` is an id here, as it stands beside `7.5`, or beside `NA` or `nan`."""
    values = cells.values
    nulls = pc.is_in(values, _NULLS)
    if nulls.true_count and nulls.true_count + ("NA" in cells.objects) > 1:
        return True
    others = values.filter(pc.invert(nulls))
    if not pc.match_substring(others, ".0").true_count or not matches(others, _DECIMAL).any():
        return False
    return not matches(others, f"{_WHOLE}|{_GUESTS}|^(NA)?$").all()


def whole(cells: Cells, role: str) -> Cells:
    """`17850.0` as `17850`; also `17,850` in a column of such numbers that cannot be lists."""
    values = cells.values
    if role != "item" and all(matches(some, _GROUPED).all() for some in (values[:50], values)):
        return cells.recoded(pc.replace_substring_regex(values, r"\D", ""))
    if not (
        pc.match_substring(values, ".").true_count or pc.match_substring(values, "+").true_count
    ):
        return cells
    if (rounded := matches(values, _ROUNDED)).any():
        raise BadValue(values, rounded, _LOST)
    return cells.recoded(pc.replace_substring_regex(values, _DECIMAL, r"\1"))


def without_nulls(cells: Cells, role: str) -> Cells:
    """Blanks what stands for no value: `NULL`, `nan` or, for a user, `Guest`; never `NA`."""
    null = pc.is_in(cells.values, _NULLS)
    if role == "user":
        null = pc.or_(null, matches(cells.values, _GUESTS))
    return cells.recoded(pc.if_else(null, "", cells.values)) if null.true_count else cells
