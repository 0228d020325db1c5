"""Finds the files that a source names, and opens them as text."""

import bz2
import contextlib
import glob
import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from reco_core.errors import UserError

MAX_BYTES = 32 * 2**30
"""Of a CSV or Parquet file, unpacked."""
MAX_LOADED_BYTES = 2 * 2**30
"""Of a workbook or JSON file, unpacked: these are loaded whole."""
MAX_ROWS = 500_000_000

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", *WORKBOOKS, *PARQUET)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def expand(source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[Path]:
    """The files of a path, a folder, a glob, or a list of those (in Python or with commas)."""
    if not isinstance(source, str | os.PathLike):
        if not source:
            raise UserError("the list of files is empty; name at least one")
        return list(dict.fromkeys(path for one in source for path in expand(one)))
    text = os.path.expanduser(source)  # noqa: PTH111 (Path's fails on an unknown user)
    if os.path.isfile(text):  # noqa: PTH113 (Path's fails on a long list of names)
        return [Path(text)]
    if os.path.isdir(text):  # noqa: PTH112
        found = [path for path in Path(text).rglob("*") if suffix(path) in _TABLES]
        fault = "no CSV, Parquet or xlsx file in this folder; name the order log itself"
    elif os.path.exists(text):  # noqa: PTH110
        raise UserError(f"{text}: a pipe or device cannot be read twice; save it as a file")
    elif "," in text.strip(","):
        return expand([part.strip() for part in text.split(",") if part.strip()])
    else:
        found = [Path(one) for one in glob.glob(text, recursive=True)]  # noqa: PTH207
        fault = "no such file; check the path"
        fault += "" if "." in text else ", or use demo, dc, tms, tafeng or taobao"
    found = [path for path in found if path.is_file() and not path.name.startswith((".", "~$"))]
    if not found:
        raise UserError(f"{text or repr(text)}: {fault}")
    return sorted(found)


def suffix(path: Path) -> str:
    """The suffix that says what the file holds: `.csv` for `orders.CSV.gz`."""
    last = path.suffix.lower()
    return Path(path.stem).suffix.lower() if last in _OPENERS else last


def title(names: Sequence[str]) -> str:
    """What to call several files or sheets."""
    return " and ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"


def check_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise UserError(
            f"{name}: larger than the limit of {limit / 2**30:g} GiB for this kind of file; "
            "split it, or export a shorter period"
        )


def check_rows(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"{name}: over the limit of {MAX_ROWS:,} rows; export a shorter period")


@contextlib.contextmanager
def text_stream(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """The file's text, unpacked, with any line ends as newlines. Faults become `UserError`s."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    try:
        with readable(path), opener(path, "rt", encoding=encoding or "utf-8-sig") as stream:
            yield stream
    except UnicodeError:
        raise wrong_encoding(path, encoding) from None


def wrong_encoding(path: Path, encoding: str | None) -> "EncodingError":
    return EncodingError(
        f"{path.name}: not {encoding or 'UTF-8'} text; give its encoding with --encoding, "
        "such as cp1252, gb18030 or utf-16, or save it as CSV UTF-8"
    )


class EncodingError(UserError):
    """The file is not text in the encoding that was tried."""


@contextlib.contextmanager
def readable(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turns what a missing, locked or damaged file raises into a `UserError`."""
    faults += (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
    try:
        yield
    except faults as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"{path.name}: cannot be read ({cause}); mend that first") from None
        cause = str(error).partition("\n")[0][:120]
        raise UserError(
            f"{path.name}: damaged, or not what its suffix says ({cause}); export it again"
        ) from None
