"""The rows of one or more tables, as a column for each role."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.data import ragged
from reco_core.errors import UserError
from reco_core.reading import files, purchases, roles
from reco_core.reading.cells import BadValue, Cells, matches
from reco_core.reading.sheets import Sheet

_CLOCK = r"^(\d\d?([:.h]\d\d){0,2}([.,]\d+)?|\d{3,4}|0[.,]\d+) ?([ap]\.?m\.?|z|[+-]\d\d:?\d*)?$"
_MIDNIGHT = r"[ T]+(0?0:00(:00(\.0+)?)?|12:00(:00)? AM)Z?$"


@dataclasses.dataclass(eq=False)
class Lines:
    """Columns by role. `store_name` and `item_name` hold names; `sign:...` marks a return."""

    sheets: Sequence[Sheet]
    headers: dict[str, str]
    """What each column is called, in the first sheet that has it."""
    columns: dict[str, Cells]
    starts: np.ndarray
    """int64 [sheets + 1]: where each sheet's rows start."""
    origin: np.ndarray
    """int32 [rows]: each row's place among those of all sheets."""

    @classmethod
    def of(
        cls,
        sheets: Sequence[Sheet],
        finder: roles.Roles,
        required: Sequence[str],
        optional: Sequence[str],
        *,
        is_log: bool,
    ) -> Self:
        """Loads the columns and, of an order log, also names and the signs of returns."""
        headers: dict[str, str] = {}
        parts = []
        for sheet in sheets:
            chosen = finder.choose(sheet.name, sheet.header, required, optional, is_log=is_log)
            titles, columns = _load(sheet, chosen, is_log)
            headers = titles | headers
            parts.append(columns)
        sizes = [len(next(iter(part.values()))) for part in parts]
        starts = ragged.starts_of(np.array(sizes))
        files.check_rows(sheets[0].name, starts[-1])
        columns = {
            name: Cells.concat(
                [part.get(name) or Cells.blanks(n) for part, n in zip(parts, sizes, strict=True)]
            )
            for name in headers
        }
        return cls(sheets, headers, columns, starts, np.arange(starts[-1], dtype=np.int32))

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def name(self) -> str:
        return files.title([sheet.name for sheet in self.sheets])

    def keep(self, rows: np.ndarray) -> None:
        """Keeps the chosen rows: a mask, or row numbers."""
        if rows.dtype != bool or not rows.all():
            self.origin = self.origin[rows]
            self.columns = {name: cells[rows] for name, cells in self.columns.items()}

    def padding(self) -> np.ndarray:
        """bool [rows]: the empty rows, and the header where it comes again."""
        given = [role for role in roles.ROLES if role in self.columns]
        empty = np.logical_and.reduce([self.columns[role].blank for role in given])
        if len(given) < 2:
            return empty
        again = [self.columns[r].equal_to(self.headers[r]) for r in given if r != "time"]
        repeats = np.logical_and.reduce(again)
        if "time" in given and repeats.any():  # A user may be called "user".
            repeats &= ~self.columns["time"].matching(r"\d\d")
        return empty | repeats

    def in_sheet_with(self, rows: np.ndarray) -> np.ndarray:
        """bool [rows]: those whose sheet has any of the marked rows."""
        sheet = np.searchsorted(self.starts, self.origin, side="right")
        return np.isin(sheet, sheet[rows])

    def where(self, row: int) -> str:
        place = int(self.origin[row])
        sheet = int(np.searchsorted(self.starts, place, side="right")) - 1
        return self.sheets[sheet].where(place - int(self.starts[sheet]))

    @contextlib.contextmanager
    def blaming(self, role: str) -> Iterator[Cells]:
        """Gives a role's column, and names the first row of any `BadValue` that it causes."""
        cells = self.columns[role]
        try:
            yield cells
        except BadValue as error:
            row = int(error.bad[cells.codes].argmax())
            about = error.about(cells.codes[row])
            raise UserError(f"{self.where(row)}: {self.headers[role]} {about}") from None


def _load(
    sheet: Sheet, chosen: dict[str, roles.Choice], is_log: bool
) -> tuple[dict[str, str], dict[str, Cells]]:
    wanted = {role: choice.columns[0] for role, choice in chosen.items()}
    if is_log:
        wanted |= {f"{r}_name": c.name for r, c in chosen.items() if c.name is not None}
        for column, sign in purchases.columns(sheet.header):
            if column not in wanted.values():
                wanted[f"sign:{sign}:{roles.key(sheet.header[column])}"] = column
    moments = chosen["time"].columns if "time" in chosen else ()
    needed = sorted({*wanted.values(), *moments})
    loaded = dict(zip(needed, sheet.load(needed), strict=True))
    headers = {name: sheet.header[column] for name, column in wanted.items()}
    columns = {name: loaded[column] for name, column in wanted.items()}
    if len(moments) > 1:
        parts = _time_parts(sheet, {column: loaded[column] for column in moments})
        headers["time"] = ",".join(sheet.header[column] for column in parts)
        columns["time"] = _joined(*(loaded[column] for column in parts))
    return headers, columns


def _time_parts(sheet: Sheet, candidates: dict[int, Cells]) -> list[int]:
    """Of several columns about time, the one that has it all, or else a date and a clock."""
    kinds: dict[str, list[int]] = {"both": [], "date": [], "clock": [], "other": []}
    for column, cells in candidates.items():
        kind = _kind(cells)
        day = re.search("(?<!of)day$", roles.key(sheet.header[column]))  # Of the week or month.
        kinds["other" if day and kind == "clock" else kind].append(column)
    for kind, columns in kinds.items():
        kinds[kind] = [n for n in columns if not roles.is_rare(sheet.header[n])] or columns
    both, date = kinds["both"], kinds["date"]
    # Beside `Order date`, a `Created at` may be another event: the date's own clock comes first.
    if both and date and roles.is_rare(sheet.header[both[0]]) and kinds["clock"]:
        both = []
    clock = [] if both else kinds["clock"]
    clock = [n for n in clock if matches(candidates[n].values, r"\D").any()] or clock
    for rivals in (both or date, clock):
        if len(rivals) > 1:
            raise roles.undecided(sheet.name, "time", [sheet.header[n] for n in rivals])
    return [*(both or date), *clock] if both or date else [next(iter(candidates))]


def _kind(cells: Cells) -> str:
    sample = cells.values[:200]
    sample = sample.filter(matches(sample, r"\d"))
    if not len(sample):
        return "other"
    if matches(sample, _CLOCK).mean() > 0.5:
        return "clock"
    timed = matches(sample, r"\d:\d\d|^\d{9}|^\d{5}\.\d*[1-9]") & ~matches(sample, _MIDNIGHT)
    return "both" if timed.any() else "date"


def _joined(date: Cells, clock: Cells | None = None) -> Cells:
    """A date and a time of day as one text; blank where either is."""
    if clock is None:
        return date
    days = pc.replace_substring_regex(date.values, _MIDNIGHT, "")
    days = pa.array([_day_text(text) for text in days.to_pylist()], pa.string())
    military = bool(matches(clock.values, r"^\d{3,4}$").any())
    clocks = pa.array([_clock_text(text, military) for text in clock.objects], pa.string())
    codes, day, hour = date.beside(clock)
    text = pc.binary_join_element_wise(days.take(day), clocks.take(hour), " ").fill_null("")
    return Cells.numbered(codes, text)


def _day_text(text: str) -> str | None:
    """A spreadsheet's number of days is written out."""
    if len(text) == 5 and text.isdecimal():
        return str(np.datetime64("1899-12-30") + np.timedelta64(int(text), "D"))
    return text or None


def _clock_text(text: str, military: bool) -> str | None:
    """An hour (`7`), a time with no colon (`0730`) or a share of the day (`0.3125`), as `7:30`."""
    if text.isdecimal():
        return f"{text.zfill(4)[:-2]}:{text.zfill(4)[-2:]}" if military else f"{text}:00"
    if text[:2] in ("0.", "0,") and text[2:].isdecimal() and len(text) != 4:
        seconds = round(float(f"0.{text[2:]}") * 86_400)
        return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return text or None
