"""Writing tables of results."""

import os
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.errors import UserError
from reco_core.storage import files

_FORMULA = r"^('*(?:[\t\r\n]|\s*[=+\-@]))"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
_NEEDS_QUOTES = r'[",;\t\r\n]'
"""A spreadsheet may split cells at a semicolon or a tab as well."""
_ROWS = 2**16


def check_suffix(path: files.PathLike) -> None:
    if not os.fspath(path).lower().endswith((".csv", ".parquet")):
        raise UserError(f"--output={path} is neither CSV nor Parquet; end it in .csv or .parquet")


def write_table(table: pd.DataFrame, path: files.PathLike) -> None:
    """As CSV or Parquet, by the suffix. An existing file is replaced only by a whole new one."""
    check_suffix(path)
    with files.replacing(path) as stream:
        if os.fspath(path).lower().endswith(".parquet"):
            table.to_parquet(stream, index=False)
        else:
            write_csv(table, stream)


def write_csv(table: pd.DataFrame, stream: IO[bytes]) -> None:
    """UTF-8. Text that a spreadsheet would run as a formula gets one more `'` in front.

    >>> import io
    >>> stream = io.BytesIO()
    >>> write_csv(pd.DataFrame({"id": ["=1+1", "a,b"], "score": [-0.5, None]}), stream)
    >>> stream.getvalue().decode().splitlines()
    ['id,score', "'=1+1,-0.5", '"a,b",']
    """
    names = [str(name) for name in table.columns]
    stream.write(_lines([pa.array([name]) for name in names]))
    for first in range(0, len(table), _ROWS):
        part = table.iloc[first : first + _ROWS]
        stream.write(_lines([pa.array(column, from_pandas=True) for _, column in part.items()]))


def _lines(columns: list[pa.Array]) -> bytes:
    lines = pc.binary_join_element_wise(*map(_cells, columns), ",", null_handling="replace")
    return "\n".join([*lines.to_numpy(zero_copy_only=False), ""]).encode()


def _cells(column: pa.Array) -> pa.Array:
    """Each distinct value is spelt once."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_floating(column.type):
        return column.cast(pa.string())
    encoded = pc.dictionary_encode(column)
    text = encoded.dictionary.cast(pa.string())
    guarded = pc.replace_substring_regex(text, _FORMULA, r"'\1")
    text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, guarded)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    text = pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text)
    return text.take(encoded.indices)
