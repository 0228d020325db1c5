"""Times as people and programs write them, to local seconds since 1970."""

import dataclasses
import datetime
import functools
import re
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.reading import dates
from reco_core.reading.cells import BadValue, Cells, matches
from reco_core.reading.delimited import database

FIRST, LAST = DAY, 4_102_444_800
"""1970 to 2099. The first day of 1970 is how programs write a time that they lack."""
_UNREAD = np.iinfo(np.int64).min
_LOCAL = np.iinfo(np.int32).min
"""The offset of a time that states none."""

_CLOCK = (
    r"^(?P<before>|.*?[^\d+])(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d)(?:[.,]\d+)?)?(?P<after>.*)$"
)
_OTHER_CLOCKS = (
    (r"^((?:19|20)\d{6})[T _]?(\d\d)(\d\d)(\d\d)(\D.*)?$", r"\1 \2:\3:\4\5"),  # 20210322T123000
    (r"^((?:19|20)\d{6})[T _]?(\d\d)(\d\d)(\D.*)?$", r"\1 \2:\3\4"),
    (r"(\d\d,?[ T]+\d\d?)\.(\d\d)\.(\d\d)(\D|$)", r"\1:\2:\3\4"),  # 22.03.2021 12.30.00
    (r"(\d\d,?[ T]+\d\d?)[.h](\d\d)( |[aApP]|$)", r"\1:\2\3"),  # 12.30, 12h30
    (r"(\d)[时点](\d\d)分(\d\d)", r"\1:\2:\3"),
    (r"(\d)[时点](\d\d)", r"\1:\2"),
    (r"(?i)(^| )(\d\d?) ?([ap]\.?m)", r"\1\2:00 \3"),  # 7pm
)
_HOURS = r"^20\d\d(0\d|1[0-2])[0-3]\d[0-2]\d$"
"""2021032212, which as Unix seconds would be in 2034."""
_NUMBER = r"^(\d+([.,]\d+)?|\d\.\d{8,}e\+?\d+)$"


@dataclasses.dataclass(frozen=True)
class Rules:
    """How to read times. What the training run settled yields to what a file shows."""

    format: str | None = None
    zone: str | None = None
    earlier_format: str | None = None
    earlier_zone: str | None = None
    hours_matter: bool = True
    """Whether times in UTC are refused without a zone."""
    utc: bool = False
    """Whether times that state no offset are in UTC."""


class Times(NamedTuple):
    seconds: np.ndarray
    """int64, local."""
    format: str | None
    zone: str | None
    notes: tuple[str, ...]


def read(values: pa.Array, rules: Rules) -> Times:
    """Reads the distinct values of a column, which settle day-first or month-first together."""
    wall = np.full(len(values), _UNREAD)
    offset = np.full(len(values), _LOCAL, dtype=np.int64)
    settled, notes = rules.format or rules.earlier_format, []
    if settled and len(values):
        by_format = _by_format(values, settled)
        if rules.format or (by_format != _UNREAD).all():
            wall = by_format
    if len(left := np.flatnonzero(wall == _UNREAD)):
        rest = values.take(left)
        wall[left], offset[left], sequence = _iso(rest) or _free(rest, rules, values, left)
        if sequence and not rules.format:
            settled = dates.FORMATS[sequence]
            notes.append(f"Dates were read as {settled}.")
    if (wall == _UNREAD).any():
        if rules.format:
            raise BadValue(
                values,
                wall == _UNREAD,
                f"does not fit --time_format={rules.format}; mend one of them",
            )
        fix = "write it like 2021-03-22 12:30, or give its format with --time_format"
        raise BadValue(values, wall == _UNREAD, f"is not a date and time; {fix}")
    if (absurd := (wall < FIRST) | (wall >= LAST)).any():
        raise BadValue(values, absurd, "is not a time between 1970 and 2099; mend or remove it")
    if rules.utc:
        offset[offset == _LOCAL] = 0
    seconds, zone, note = _localised(values, wall, offset, rules)
    return Times(seconds, settled, zone, (*notes, *note))


def read_one(value: object, zone: str | None) -> int | None:
    """The quick way for a `datetime` or an ISO string; None for whatever needs `read`."""
    if isinstance(value, str) and value[4:5] == "-":
        try:
            value = datetime.datetime.fromisoformat(value)
        except ValueError:
            return None
    if not isinstance(value, datetime.datetime) or value is pd.NaT:
        return None
    if value.tzinfo is not None:
        if zone and not (value.utcoffset() and _is_fixed(zone)):
            value = value.astimezone(zone_of(zone))
        elif not value.utcoffset():
            return None
    day = value.toordinal() - 719_163
    seconds = day * DAY + value.hour * 3600 + value.minute * 60 + value.second
    return seconds if FIRST <= seconds < LAST else None


@functools.cache
def zone_of(name: str) -> datetime.tzinfo:
    """An IANA zone, in any case, or a fixed offset such as +08:00 or UTC-5."""
    if fixed := re.fullmatch(r"(?i:utc|gmt)?([+-])(0?\d|1[0-4]):?([0-5]\d)?", name):
        ahead = datetime.timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return datetime.timezone(-ahead if fixed[1] == "-" else ahead)
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in sorted(zoneinfo.available_timezones()):
            if known.lower() == name.lower():
                return zoneinfo.ZoneInfo(known)
    raise UserError(f"--timezone={name} is not a time zone; give one such as Asia/Shanghai or UTC")


def _is_fixed(zone: str) -> bool:
    return isinstance(zone_of(zone), datetime.timezone)


def _localised(
    values: pa.Array, wall: np.ndarray, offset: np.ndarray, rules: Rules
) -> tuple[np.ndarray, str | None, tuple[str, ...]]:
    """Local seconds, the zone to remember, and a note."""
    stated, utc = offset != _LOCAL, offset == 0
    if (np.abs(offset) == 3600).any():  # Beside +01:00, +00:00 is London's winter.
        utc &= ~matches(values, r"\+00:?(00)?$")
    if zone := rules.zone or rules.earlier_zone:
        # An offset seen in training says nothing of daylight saving, so a newer one stands.
        moved = utc if not rules.zone and _is_fixed(zone) else stated
        if not moved.any():
            return wall, zone, ()
        instants = pd.DatetimeIndex((wall - offset)[moved].astype("datetime64[s]"), tz="UTC")
        wall[moved] = instants.tz_convert(zone_of(zone)).tz_localize(None).as_unit("s").asi8
        return wall, zone, (f"Times were converted to {zone}.",)
    only_dates = not (wall % DAY).any() and (len(wall) > 2 or not rules.hours_matter)
    if utc.any() and not only_dates:
        fix = "give the local zone with --timezone, such as Asia/Shanghai (or UTC)"
        if rules.hours_matter:
            raise BadValue(values, utc, f"is in UTC, so the local hour is unknown; {fix}")
        return wall, None, (f"Times are in UTC, and so are the days; to change that, {fix}.",)
    if not stated.any() or utc.any() or np.ptp(offset[stated]) > 3600:
        return wall, None, ()
    latest = int(offset[stated][wall[stated].argmax()])
    return (
        wall,
        f"{'-' if latest < 0 else '+'}{abs(latest) // 3600:02}:{abs(latest) // 60 % 60:02}",
        (),
    )


def _by_format(values: pa.Array, time_format: str) -> np.ndarray:
    """The times that fit a format exactly. One with an offset is left to `_free`."""
    import duckdb

    if re.search("%:?[zZs]", time_format):
        return np.full(len(values), _UNREAD)
    try:
        with database() as connection:
            text, layout = duckdb.ColumnExpression("text"), duckdb.ConstantExpression(time_format)
            moment = duckdb.FunctionExpression("try_strptime", text, layout).alias("moment")
            table = connection.from_arrow(pa.table({"text": values})).select(moment)
            seconds = table.select("floor(epoch(moment))::BIGINT").to_arrow_table()[0]
    except duckdb.Error:
        seconds = None
    if seconds is None or "%" not in time_format:
        raise UserError(
            f"--time_format={time_format} is not a format; write it like %d/%m/%Y %H:%M"
        )
    wall = seconds.fill_null(_UNREAD).to_numpy()
    return np.where((wall >= FIRST) & (wall < LAST), wall, _UNREAD)


def _iso(values: pa.Array) -> tuple[np.ndarray, np.ndarray, None] | None:
    """The quick way for a column that is all ISO 8601, and all local or all in UTC."""
    utc = pc.all(pc.ends_with(values, "Z")).as_py()
    try:
        values[:1].cast(kind := pa.timestamp("us", "UTC" if utc else None))
        wall = values.cast(kind).cast(pa.int64()).to_numpy() // 10**6
    except pa.ArrowInvalid:
        return None
    return wall, np.full(len(values), 0 if utc else _LOCAL), None


def _free(
    values: pa.Array, rules: Rules, column: pa.Array, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, str | None]:
    """Times in any usual form, and the sequence of day and month if that had to be settled."""
    if len(values) > 9 and all(matches(some, _HOURS).all() for some in (values[:1], values)):
        values = pc.binary_join_element_wise(values, "00", "")
    compact = matches(values, r"^(19|20)\d{6}(\d{4}|\d{6})?$")
    number = matches(values, _NUMBER) & ~compact
    wall, offset = np.full(len(values), _UNREAD), np.full(len(values), _LOCAL, dtype=np.int64)
    wall[number], offset[number] = _numbers(values.filter(number))
    if number.all():
        return wall, offset, None
    clock, rest = _split(values.filter(~number))
    written = [dates.Written.of(text) for text in rest.objects]
    given = dates.sequence_of(rules.format)
    fits = [given] if given else dates.readings(written, dates.sequence_of(rules.earlier_format))
    if len(fits) > 1:
        differs = np.array([date.day(fits[0]) != date.day(fits[1]) for date in written])
        bad = np.zeros(len(column), dtype=bool)
        bad[places[~number]] = differs[rest.codes]
        formats = " or ".join(f"--time_format={dates.FORMATS[one]}" for one in fits)
        raise BadValue(column, bad, f"could be two dates, and no row settles which; give {formats}")

    def each(parts: list[int | None], missing: int) -> np.ndarray:
        return np.array([missing if part is None else part for part in parts])[rest.codes]

    day = each([date.day(fits[0]) for date in written], _LOCAL)
    half = each([date.half for date in written], -1)
    good = (day != _LOCAL) & (clock >= 0) & ~((half == 0) & (clock >= 13 * 3600))
    clock = np.where(half < 0, clock, clock % (DAY // 2) + half * 3600)
    wall[~number] = np.where(good, day * DAY + clock, _UNREAD)
    offset[~number] = each([date.offset for date in written], _LOCAL)
    return wall, offset, None if all(date.plain for date in written) else fits[0]


def _split(values: pa.Array) -> tuple[np.ndarray, Cells]:
    """Each value's seconds since midnight (-1 if absurd), and the few texts around them."""
    if (other := pc.invert(pc.match_substring(values, ":"))).true_count:
        rewritten = values.filter(other)
        for pattern, replacement in _OTHER_CLOCKS:
            rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
        values = pc.replace_with_mask(values, other, rewritten)
    found = pc.extract_regex(values, _CLOCK)
    before, *numbers, after = found.flatten()
    hour, minute, second = (
        pc.utf8_lpad(part.fill_null(""), 1, "0").cast(pa.int64()).to_numpy() for part in numbers
    )
    clock = hour * 3600 + minute * 60 + second
    clock[(clock > DAY) | (minute > 59) | (second > 60)] = -1
    return clock, Cells.of(pc.coalesce(pc.binary_join_element_wise(before, after, "@"), values))


def _numbers(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Unix times from seconds to nanoseconds, and a spreadsheet's days since 1899."""
    number = pc.replace_substring(values, ",", ".").cast(pa.float64()).to_numpy()
    wall, offset = np.full(len(number), _UNREAD), np.zeros(len(number), dtype=np.int64)
    for unit in (1, 1e3, 1e6, 1e9):
        fits = (number >= 3e8 * unit) & (number < 1e10 * unit)
        wall[fits] = number[fits] // unit
    days = (number >= 32_874) & (number < 60_000)  # 1990 to 2064
    wall[days], offset[days] = np.round((number[days] - 25_569) * DAY), _LOCAL
    return wall, offset
