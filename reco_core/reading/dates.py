"""What stands beside the time of day in a written time: the date, AM or PM, and the offset."""

import dataclasses
import datetime
import re
import unicodedata
from collections.abc import Sequence
from typing import Self

FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y", "ymd": "%y/%m/%d"}
"""The sequences in which people write a date's numbers, and a format for each."""

_MONTH_NAMES = (
    "january januar janvier enero janeiro gennaio januari",
    "february februar fevrier febrero fevereiro febbraio februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august aout agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dezembro dicembre",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, start=1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_HALVES = {"am": 0, "上午": 0, "pm": 12, "下午": 12}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|t|at|of|on|de|um|uhr|h"
    r"|hrs|年|月|日|分|秒"
)
_OFFSET = re.compile(
    r"@.*?((?:utc|gmt|(?<=[@\sm]))\s*([+-])(\d\d?):?(\d\d)?(?![\d/.-])(\s*[(\[].*|\s+[a-z]{3,4}$)?"
    r"|(?<![a-z])(?:z|utc|gmt)\b)"
)
_ZONE_NAMES = re.compile(r"(@.*)\b([ecmp][sd]t|[cew]es?t|bst|ist|jst|kst|sgt|hkt|ae[sd]t)\b")
"""Abbreviations are not unique, but a time beside one is local as it stands."""
_EPOCH = datetime.date(1970, 1, 1).toordinal()


@dataclasses.dataclass(frozen=True)
class Written:
    """A date whose numbers may not yet say which is the day.

    >>> date = Written.of("@ PM +05:30, September 10th 2024")
    >>> date.day("dmy"), date.half, date.offset
    (19976, 12, 19800)
    """

    numbers: tuple[str, ...] = ()
    month: int | None = None
    """Where it is written as a word."""
    half: int | None = None
    """0 for AM and 12 for PM."""
    offset: int | None = None
    """Seconds ahead of UTC."""

    @classmethod
    def of(cls, text: str) -> Self:
        """Reads text in which `@` stands for the time of day. What is no date has no numbers."""
        text = unicodedata.normalize("NFKD", text.lower())
        text = re.sub(r"\b([ap])\. ?m\b", r"\1m", re.sub("[\u0300-\u036f]", "", text))
        offset = None
        if found := _OFFSET.search(text):
            seconds = int(found[3] or 0) * 3600 + int(found[4] or 0) * 60
            offset = -seconds if found[2] == "-" else seconds
            text = text[: found.start(1)] + " " + text[found.end(1) :]
        words = re.findall(
            r"上午|下午|[^\W\d_]+?(?=上午|下午|[\W\d_]|$)", _ZONE_NAMES.sub(r"\1", text)
        )
        months = [_MONTHS[word] for word in words if word in _MONTHS]
        halves = [_HALVES[word] for word in words if word in _HALVES]
        known = len(months) + len(halves) + sum(bool(_FILLER.fullmatch(word)) for word in words)
        if known < len(words) or len(months) > 1 or len(halves) > 1 or abs(offset or 0) > 14 * 3600:
            return cls()
        numbers = re.findall(r"[0-9]+", re.sub(r"\b(\d{4})(\d\d)(\d\d)(?!\d)", r"\1 \2 \3", text))
        return cls(tuple(numbers), next(iter(months), None), next(iter(halves), None), offset)

    def day(self, sequence: str) -> int | None:
        """Days since 1970, if this is a date when its numbers are taken in that sequence."""
        numbers = self.numbers
        if len(numbers) != (2 if self.month else 3):
            return None
        if self.month:
            sequence = "yd" if len(numbers[0]) == 4 else "dy"
        elif len(numbers[0]) == 4:
            sequence = "ydm" if sequence == "ydm" else "ymd"
        elif len(numbers[2]) == 4 and sequence[0] == "y":
            return None
        part = dict(zip(sequence, numbers, strict=True))
        year = int(part["y"][:5])
        if len(part["y"]) == 2:
            year += 2000 if year < 69 else 1900
        try:
            date = datetime.date(year, self.month or int(part["m"]), int(part["d"]))
        except (ValueError, OverflowError):
            return None
        return date.toordinal() - _EPOCH

    @property
    def plain(self) -> bool:
        """Whether it reads the same in every usual sequence."""
        return bool(self.month) or not self.numbers or len(self.numbers[0]) == 4


def sequence_of(time_format: str | None) -> str | None:
    """The sequence of day, month and year in a format, if it has all three as numbers."""
    letters = "".join(re.findall("%-?([dmyY])", time_format or "")).lower()
    return letters if sorted(letters) == ["d", "m", "y"] else None


def readings(dates: Sequence[Written], preferred: str | None) -> list[str]:
    """The sequences that fit the most dates of a column, if they give different days."""
    dates = [date for date in dates if not date.plain]
    days = {sequence: [date.day(sequence) for date in dates] for sequence in FORMATS}
    fewest = min(each.count(None) for each in days.values())
    days = {sequence: each for sequence, each in days.items() if each.count(None) == fewest}
    if preferred in days or fewest:
        return [preferred if preferred in days else next(iter(days))]
    # A day taken for a two-digit year scatters one month's orders over decades.
    spans = {
        s: max(filter(None, e), default=0) - min(filter(None, e), default=0)
        for s, e in days.items()
    }
    near = {tuple(days[s]): s for s in reversed(days) if spans[s] < min(spans.values()) + 3 * 365}
    return sorted(near.values())
