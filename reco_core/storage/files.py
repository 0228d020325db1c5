"""Writing a file so that a reader, a crash or a full disk never finds half of it."""

import contextlib
import io
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from etils import epath

from reco_core import hosts
from reco_core.errors import UserError

PathLike = str | os.PathLike[str]


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def located(path: PathLike) -> epath.Path:
    """A local path, or one in a Cloud Storage bucket."""
    if is_remote(path) and not os.fspath(path).startswith("gs://"):
        raise UserError(f"{path} is on an unknown kind of storage; give a local or a gs:// path")
    return epath.Path(os.path.expanduser(path))  # noqa: PTH111 (a shell leaves --flag=~/x as it is)


@contextlib.contextmanager
def downloaded(source: Any) -> Iterator[Any]:
    """For a gs:// path, a local copy of that file under its own name. Any other source as it is."""
    if not (isinstance(source, str | os.PathLike) and is_remote(source)):
        yield source
        return
    remote = located(source)
    with tempfile.TemporaryDirectory() as folder:
        local = Path(folder, remote.name)
        try:
            with remote.open("rb") as original, local.open("wb") as copy:
                shutil.copyfileobj(original, copy)
        except OSError as error:
            raise UserError(
                f"{source}: cannot be downloaded ({type(error).__name__}); "
                "name one file, and check your access to it and the free space here"
            ) from error
        yield local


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
    """A binary stream that takes the place of `path` only once it is whole.

    Every process enters the block. What the leader writes is kept, and the others wait for it.
    """
    with hosts.together(), writing(path):
        if not hosts.is_leader():
            yield io.BytesIO()
            return
        if is_remote(path):  # Closing an upload would publish it, even after an error.
            whole = io.BytesIO()
            yield whole
            located(path).write_bytes(whole.getvalue())
            return
        target = Path(located(path))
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
