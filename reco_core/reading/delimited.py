"""CSV and its kin. We find the header and the separator; DuckDB reads the rows."""

import csv
import dataclasses
import functools
import io
import itertools
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from reco_core.errors import UserError
from reco_core.reading import files
from reco_core.reading.cells import Cells
from reco_core.reading.roles import Roles
from reco_core.reading.sheets import HEADER_ROWS, Sheet

MAX_LINE_BYTES = 2_000_000
_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1e"
_END = "\x04"
"""Fills a row of our own at the end. DuckDB drops, unannounced, all that follows an open quote."""
_OPEN_QUOTE = "a quote is not closed; close it, and double any quote inside a cell"
_HEAD = 100_000
"""Characters in which the header is looked for."""


def database() -> Any:
    """A DuckDB connection that installs nothing and writes nothing."""
    return _database(os.getpid()).cursor()


@functools.cache
def _database(process: int) -> Any:
    import duckdb

    off = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config={**off, "temp_directory": ""})
    return connection.execute("SET enable_progress_bar = false")  # It would go to standard output.


def of_text(path: Path, roles: Roles, encoding: str | None) -> Sheet:
    with files.text_stream(path, encoding) as stream:
        head = stream.read(_HEAD).lstrip("\ufeff")
    if "\0" in head[:10]:
        raise files.wrong_encoding(path, encoding)
    if not head.strip():
        raise UserError(f"{path.name}: the file is empty; export it again")
    layouts = [_Layout.of(path, encoding, head, one, roles) for one in _SEPARATORS if one in head]
    layout = max(
        layouts or [_Layout.of(path, encoding, head, ",", roles)],
        key=lambda one: (roles.score(one.header), len(one.header)),
    )
    if len(layout.header) == 1:
        layout = dataclasses.replace(layout, separator=_NO_SEPARATOR)
    return Sheet(path.name, layout.header, layout.load, layout.line)


def _doubles_quotes(head: str, separator: str, quote: str) -> bool:
    """Whether it is standard CSV, in which a backslash is only text."""
    lines = io.StringIO(head)
    try:
        list(
            csv.reader(
                lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
            )
        )
    except csv.Error:  # The head of a longer file may end inside a cell.
        return len(head) >= _HEAD - 1 and not lines.read()
    return True


@dataclasses.dataclass(frozen=True)
class _Layout:
    path: Path
    encoding: str | None
    separator: str
    quote: str
    escape: str
    header: list[str] = dataclasses.field(default_factory=list)
    skip: int = 0
    """Lines up to the header's end."""

    @classmethod
    def of(
        cls, path: Path, encoding: str | None, head: str, separator: str, roles: Roles
    ) -> "_Layout":
        between = re.escape(separator)
        single = re.search(f"^'[^'\n]+'{between} ?'[^'\n]+'", head, re.MULTILINE)
        quote = "'" if single and f'{separator}"' not in head else '"'
        backslash = re.search(rf"\\{quote}[^{between}\n]", head)
        escaped = backslash and not _doubles_quotes(head, separator, quote)
        layout = cls(path, encoding, separator, quote, "\\" if escaped else quote)
        top = list(itertools.islice(layout._rows(io.StringIO(head)), HEADER_ROWS))
        skip, header = top[roles.header_row([row for _, row in top])]
        return dataclasses.replace(layout, header=[cell.strip() for cell in header], skip=skip)

    def _rows(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each row, after the number of its last line."""
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=None if self.escape == self.quote else self.escape,
            skipinitialspace=True,
        )
        return ((reader.line_num, row) for row in reader)

    def _line(self, row: float, *, count_empty: bool) -> int:
        """The line on which a row under the header starts (the last, if there are fewer)."""
        start = following = self.skip + 1
        with files.text_stream(self.path, self.encoding) as stream:
            try:
                for end, cells in self._rows(itertools.islice(stream, self.skip, None)):
                    start, following = following, self.skip + end + 1
                    row -= bool(cells) or count_empty
                    if row < 0:
                        break
            except csv.Error:  # A cell too long for this module, as after an open quote.
                return following
        return start

    def line(self, row: float) -> int:
        return self._line(row, count_empty=len(self.header) == 1)

    def load(self, columns: Sequence[int]) -> list[Cells]:
        import duckdb

        with files.readable(self.path), tempfile.TemporaryDirectory() as folder:
            body = Path(folder) / "rows.csv"
            self._copy_rows(body)
            try:
                loaded = self._read(body, columns)
            except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's on as OSError.
                raise self._fault(str(error)) from None
        rows = len(loaded[0]) - 1
        if rows < 0 or not loaded[0].equal_to(_END)[-1]:
            raise UserError(f"{self.path.name}:{self.line(math.inf)}: {_OPEN_QUOTE}")
        return [cells[:rows] for cells in loaded]

    def _copy_rows(self, body: Path) -> None:
        """Writes the rows as DuckDB needs them: in UTF-8, with one kind of line end."""
        with files.text_stream(self.path, self.encoding) as stream, body.open("wb") as out:
            for _ in range(self.skip):
                stream.readline()
            while text := stream.read(2**20):
                if "\0" in text:
                    raise UserError(
                        f"{self.path.name}: damaged, as it has NUL bytes; export it again"
                    )
                out.write(text.encode())
                files.check_size(self.path.name, out.tell(), files.MAX_BYTES)
            out.write(f"\n{self.separator.join([_END] * len(self.header))}\n".encode())

    def _read(self, body: Path, columns: Sequence[int]) -> list[Cells]:
        batches, rows = [], 0
        with database() as connection, ThreadPoolExecutor(4) as pool:
            table = connection.read_csv(
                str(body),
                columns={f"c{column}": "VARCHAR" for column in range(len(self.header))},
                sep=self.separator,
                quotechar=self.quote,
                escapechar=self.escape,
                header=False,
                auto_detect=False,
                hive_partitioning=False,
                max_line_size=MAX_LINE_BYTES,
                null_padding=True,
                parallel=False,  # Short rows and line ends inside quotes need this.
            )
            chosen = table.select(", ".join(f"coalesce(c{column}, '')" for column in columns))
            for batch in chosen.to_arrow_reader(2**20):
                rows += len(batch)
                files.check_rows(self.path.name, rows)
                batches.append(pool.map(Cells.of, batch.columns))
            by_column = list(zip(*batches, strict=True)) or [()] * len(columns)
            return list(pool.map(Cells.concat, by_column))

    def _fault(self, message: str) -> UserError:
        where = self.path.name
        if found := re.search(r"CSV Error on Line: (\d+)", message):
            where += f":{self._line(int(found[1]) - 1, count_empty=True)}"
        if "Expected Number of Columns" in message:
            return UserError(
                f"{where}: more cells than the header's {len(self.header)}; "
                f"put quotes round any cell that holds {self.separator!r}"
            )
        if "Maximum line size" in message:
            return UserError(
                f"{where}: a row over the limit of {MAX_LINE_BYTES:,} bytes; "
                "look for a quote that is not closed"
            )
        if "unterminated quote" in message or "invalid state" in message:
            return UserError(f"{where}: {_OPEN_QUOTE}")
        return UserError(f"{where}: cannot be read ({message.splitlines()[0]}); export it again")
