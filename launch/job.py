"""What is launched, and the programs that launch it."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

from absl import flags

from reco_core.cli.commands import COMMANDS
from reco_core.errors import UserError

_MODULES = {"dpvp": "dpvp_jax", "gloie": "gloie_jax"}


class Job(NamedTuple):
    """A command line with its flagfiles read in, so that no other host needs them."""

    module: str
    arguments: tuple[str, ...]

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        if len(words) < 2 or words[0] not in _MODULES or words[1] not in COMMANDS:
            raise UserError(
                "there is no command to launch; put one after --, as in `-- dpvp train --data=demo`"
            )
        try:
            arguments = flags.FlagValues().read_flags_from_files(words[1:])
        except (flags.Error, UnicodeError) as error:
            raise UserError(f"{str(error).removeprefix('ERROR:: ')}; correct --flagfile") from None
        return cls(_MODULES[words[0]], tuple(arguments))

    def command(self, python: str, *more: str) -> list[str]:
        return [python, "-m", self.module, *self.arguments, *more]

    def require_bucket(self) -> None:
        """A slice's hosts share no disk, and lose their own when they are preempted."""
        workdir = ""
        for word, following in zip(self.arguments, (*self.arguments[1:], ""), strict=True):
            name, equals, value = word.partition("=")
            if name == "--workdir":
                workdir = value if equals else following
        if not workdir.startswith("gs://"):
            raise UserError("the hosts of a slice share no disk; give --workdir=gs://BUCKET/FOLDER")


class Call(NamedTuple):
    """One program to run, without a shell."""

    words: list[str]
    stdin: str | None = None

    def __str__(self) -> str:
        """The same, for a shell."""
        line = shlex.join(self.words)
        return line if self.stdin is None else f"{line} <<'END'\n{self.stdin}\nEND"
