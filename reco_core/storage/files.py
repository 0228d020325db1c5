"""Writing a file so that a reader, a crash or a full disk never finds half of it."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from etils import epath

from reco_core.errors import UserError

PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


@contextlib.contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turns the system's refusal to write into a message."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"{path}: cannot write ({error.strerror or error}); "
            "check the path, its permissions and the free space, and run the same command again"
        ) from error


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary stream that takes the place of `path` only once it is whole."""
    with writing(path):
        if is_remote(path):  # A bucket shows an object only when its upload has ended.
            with epath.Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(path)
        if target.exists() and not target.is_file():  # A pipe or a device is not ours to replace.
            with target.open("wb") as stream:
                yield stream
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())
