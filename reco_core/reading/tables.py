"""What a saved recommender is asked with: queries, filters, pairs and times."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.reading import files, ids, log, sources, times
from reco_core.reading.cells import BadValue, Cells, matches
from reco_core.reading.lines import Lines
from reco_core.reading.roles import Roles
from reco_core.settings import ReadOptions

_DEFUSED = r"^'('*\s*[=+\-@])"
"""The apostrophe that keeps a spreadsheet from taking an id for a formula."""
_HAS_HOUR = r":|\d\s*[ap]\.?m|\d[T ]\d+$|\d{9}|\d[h时点]"


def read_table(
    source: Any,
    required: Sequence[str],
    optional: Sequence[str] = (),
    options: ReadOptions = sources.DEFAULTS,
    *,
    inherited: ReadOptions | None = None,
) -> dict[str, np.ndarray]:
    """The columns of the given roles that a table has, in its sequence of rows.

    Ids are object arrays of str, "" where an optional one is blank; `time` is int64 local seconds.

    >>> read_table({"Customer ID": [7.0, "007"]}, ["user"], ["time"])
    {'user': array(['7', '007'], dtype=object)}
    """
    sources.check(options)
    finder = Roles(options, inherited)
    sheets = sources.open_sheets(source, finder, options, inherited)
    lines = Lines.of(sheets, finder, required, optional, is_log=False)
    lines.keep(~lines.padding())
    table = {}
    for role, cells in lines.columns.items():
        if (role in required or role == "time") and cells.blank.any():
            where = lines.where(int(cells.blank.argmax()))
            raise UserError(
                f"{where}: {lines.headers[role]} is empty; fill it in or remove the row"
            )
        if role == "time":
            read = log.read_times(lines, options, inherited, hours_matter=True)
            with lines.blaming(role):
                _require_hours(cells, read.seconds)
            table[role] = read.seconds[cells.codes]
            continue
        with lines.blaming(role):
            cells = (
                cells if ids.is_exact(cells, role, options, inherited) else ids.whole(cells, role)
            )
        if sources.is_path(source) and not lines.name.lower().endswith(files.PARQUET):
            cells = cells.recoded(pc.replace_substring_regex(cells.values, _DEFUSED, r"\1"))
        table[role] = cells.objects[cells.codes]
    return table


def parse_times(values: Any, options: ReadOptions = sources.DEFAULTS) -> np.ndarray:
    """int64 [N] local seconds, of one time or several. `options` are a run's settled ones.

    A time is text, a Unix number, or a `datetime` of Python, NumPy or pandas; never a date alone.

    >>> local = ReadOptions(timezone="Asia/Shanghai")
    >>> parse_times(["2021-03-22 12:30", 1616387400], local).astype("datetime64[s]").tolist()[1]
    datetime.datetime(2021, 3, 22, 12, 30)
    """
    single = isinstance(values, str) or not isinstance(values, Iterable)
    if isinstance(values, np.ndarray):
        values, single = values.ravel(), False
    values = [values] if single else list(values)
    quick = [times.read_one(value, options.timezone) for value in values]
    if all(seconds is not None and seconds % DAY for seconds in quick):
        return np.array(quick, dtype=np.int64)
    cells = Cells.of_objects(values)
    rules = times.Rules(earlier_format=options.time_format, earlier_zone=options.timezone)
    try:
        seconds = times.read(cells.values, rules).seconds
        _require_hours(cells, seconds)
    except BadValue as error:
        raise UserError(f"--time: {error.about(int(error.bad.argmax()))}") from None
    return seconds[cells.codes]


def _require_hours(cells: Cells, seconds: np.ndarray) -> None:
    """Dates would be answered for midnight. Among times, a date is a spreadsheet's midnight."""
    dated = (seconds % DAY == 0) & ~matches(cells.values, _HAS_HOUR)
    if len(dated) and dated.all():
        raise BadValue(cells.values, dated, "has no time of day; add one, as in 2021-03-22 12:30")
