"""Tables with a header, whose columns load on request: in memory, Parquet and workbooks."""

import dataclasses
import re
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from reco_core.errors import UserError
from reco_core.reading import files
from reco_core.reading.cells import Cells, text_of
from reco_core.reading.roles import Roles

HEADER_ROWS = 100
"""The header is looked for among this many rows."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    header: list[str]
    load: Callable[[Sequence[int]], list[Cells]]
    """The rows under the header, of the chosen columns."""
    line: Callable[[int], int] | None = None
    """The line of the file that a row (from 0) is on."""

    def where(self, row: int) -> str:
        return f"{self.name}:{self.line(row)}" if self.line else f"{self.name}, row {row + 1}"


def of_table(table: Any) -> Sheet:
    """A pandas, Polars or Arrow table, or a dict of columns."""
    if isinstance(table, Mapping):
        try:
            table = pd.DataFrame(dict(table))
        except ValueError:
            raise UserError("table: the columns differ in length; give a list for each") from None
    if isinstance(table, pd.DataFrame):
        named = [name for name in table.index.names if name and name not in table.columns]
        frame = table.reset_index(named) if named else table
        return Sheet(
            "table",
            [str(name).strip() for name in frame.columns],
            lambda columns: [_of_series(frame.iloc[:, column]) for column in columns],
        )
    if type(table).__name__ == "LazyFrame":
        table = table.collect()
    if not hasattr(table, "__arrow_c_stream__"):
        raise UserError(
            f"cannot read this {type(table).__name__}; give a path or a table, such as a DataFrame"
        )
    arrow = pa.table(table)
    header = [name.strip() for name in arrow.column_names]
    return Sheet("table", header, lambda columns: _of_arrow(arrow[n] for n in columns))


def of_parquet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    with files.readable(path, pa.ArrowException), pq.ParquetFile(path) as file:
        files.check_rows(path.name, file.metadata.num_rows)
        names = file.schema_arrow.names

    def load(columns: Sequence[int]) -> list[Cells]:
        with files.readable(path, pa.ArrowException), pq.ParquetFile(path) as file:
            return _of_arrow(file.read([names[column]])[0] for column in columns)

    return Sheet(path.name, [name.strip() for name in names], load)


def of_workbook(path: Path, roles: Roles) -> list[Sheet]:
    """The visible tabs that name the most roles, as a year's do with a tab for each month."""
    import python_calamine as calamine

    merges = files.suffix(path) != ".ods"
    with files.readable(path, calamine.CalamineError):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            files.check_size(path.name, size, files.MAX_LOADED_BYTES)
        with calamine.CalamineWorkbook.from_path(path) as book:
            tabs = {
                tab.name: _grid(book.get_sheet_by_name(tab.name, load_merged_cells=merges))
                for tab in book.sheets_metadata
                if tab.visible == calamine.SheetVisibleEnum.Visible
            }
    tabs = {tab: rows for tab, rows in tabs.items() if rows}
    if not tabs:
        raise UserError(f"{path.name}: the workbook is empty; export it again")
    tabs = {tab: rows for tab, rows in tabs.items() if not _NOT_SALES.match(tab)} or tabs
    sheets = [
        _of_rows(f"{path.name}[{tab}]" if len(tabs) > 1 else path.name, rows, roles)
        for tab, rows in tabs.items()
    ]
    best = max(roles.score(sheet.header) for sheet in sheets)
    return [sheet for sheet in sheets if roles.score(sheet.header) == best]


_NOT_SALES = re.compile("return|refund|cancel", re.IGNORECASE)


def _grid(tab: Any) -> list[list[Any]]:
    """A tab's rows. A cell merged downwards, as over an order's lines, stands in each of them."""
    rows = tab.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in tab.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _of_arrow(columns: Iterable[pa.ChunkedArray]) -> list[Cells]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(Cells.of, columns))


def _of_rows(name: str, rows: list[list[Any]], roles: Roles) -> Sheet:
    top = [[text_of(cell).strip() for cell in row] for row in rows[:HEADER_ROWS]]
    at = roles.header_row(top)
    return Sheet(
        name,
        top[at],
        lambda columns: [Cells.of_objects(row[n] for row in rows[at + 1 :]) for n in columns],
        lambda row: at + row + 2,
    )


def _of_series(series: pd.Series) -> Cells:
    if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
        return Cells.of_objects(series)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    try:
        return Cells.of(pa.array(series, from_pandas=True))
    except (pa.ArrowException, TypeError):
        return Cells.of_objects(series)
