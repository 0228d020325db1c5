"""Each command's absl flags, made from `Settings` classes, and its help."""

import dataclasses
import difflib
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags

from reco_core.errors import UserError
from reco_core.settings import Settings


class _Parser(flags.ArgumentParser):
    """Leaves text that is no number as it is, for the setting's own check to refuse."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def parse(self, argument: str) -> Any:
        try:
            return self._kind(argument)
        except ValueError:
            return argument


def parse(
    groups: Iterable[type[Settings]], arguments: Sequence[str], *, strict: str | None = None
) -> dict[str, Any]:
    """The flags that were given. If `strict` names the command, any other is an error."""
    values = flags.FlagValues()
    for group in groups:
        for name, field in group.fields().items():
            kind, doc = group.types(name)[0], field.metadata["doc"]
            if name not in values and kind is bool:
                flags.DEFINE_boolean(name, None, doc, flag_values=values)
            elif name not in values:
                flags.DEFINE(_Parser(kind), name, None, doc, flag_values=values)
    try:
        lines = _unmarked(values.read_flags_from_files(list(arguments)))
        rest = values(["", *lines], known_only=not strict)[1:]
    except flags.UnrecognizedFlagError as error:
        near = difflib.get_close_matches(error.flagname, list(values), n=1)
        fix = f"did you mean --{near[0]}?" if near else f"see `{strict} --help`"
        raise UserError(f"--{error.flagname} is not a flag of `{strict}`; {fix}") from None
    except UnicodeError:
        raise UserError("--flagfile is not UTF-8 text; save it as that") from None
    except flags.Error as error:
        raise UserError(f"{str(error).removeprefix('ERROR:: ')}; correct that flag") from None
    if strict and rest:
        raise UserError(
            f"{rest[0]!r} is not a flag; write --name=value, with quotes if it has a space or a *"
        )
    return {name: values[name].value for name in values if values[name].present}


def _unmarked(lines: Iterable[str]) -> list[str]:
    """Without the byte-order mark that hides what a flagfile's first line is from absl."""
    kept = (line for line in lines if not re.match("\ufeff(#|//|$)", line))
    return [line.removeprefix("\ufeff") for line in kept]


def describe(groups: Iterable[type[Settings]], hidden: Iterable[str] = ()) -> str:
    """A line or two for each flag."""
    fields = {name: field for group in groups for name, field in group.fields().items()}
    return "\n".join(_entry(field) for name, field in fields.items() if name not in hidden)


def _entry(field: dataclasses.Field[Any]) -> str:
    text = field.metadata["doc"]
    if field.metadata["choices"]:
        text += f" One of: {', '.join(field.metadata['choices'])}."
    if field.default is not None and field.default is not False:
        text += f" Default: {field.default}."
    flag = f"  --{field.name} ".ljust(22)
    return textwrap.fill(text, 100, initial_indent=flag, subsequent_indent=" " * 22)
