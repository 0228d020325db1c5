"""Writing tables of results."""

import csv
import io
import os
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.errors import UserError
from reco_core.storage import files

_FORMULA = r"^('*(?:[\t\r\n]|\s*[=+\-@]))"
_NUMBER = r"^[+-]?\d+(\.\d+)?$"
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
    """UTF-8. Text that a spreadsheet would run as a formula gets one more `'` in front."""
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")  # type: ignore[type-var]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(arrow.column_names)
    for batch in arrow.to_batches(_ROWS):
        writer.writerows(zip(*map(_cells, batch.columns), strict=True))
    text.detach()


def _cells(column: pa.Array) -> list[str | None]:
    text = column.cast(pa.string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        guarded = pc.replace_substring_regex(text, _FORMULA, r"'\1")
        text = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, guarded)
    return text.to_numpy(zero_copy_only=False).tolist()
