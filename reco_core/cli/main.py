"""From a command line to a call, and from a user's mistake to one message."""

import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from reco_core.cli import flags, process
from reco_core.cli.commands import COMMANDS, Command
from reco_core.errors import UserError, notices
from reco_core.settings import Cluster, Settings
from reco_core.task import Task

_HELP = {"--help", "-h", "-help", "--helpfull", "--helpshort", "help"}


def run(task: Task, recommender: str) -> None:
    """Runs this process's command line with the class at "module:Class", and exits."""
    handler = logging.StreamHandler()
    notices.addHandler(handler)
    notices.setLevel(logging.INFO)
    notices.propagate = False
    process.prepare()
    try:
        dispatch(task, recommender, sys.argv[1:])
        sys.stdout.flush()
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)


def dispatch(task: Task, recommender: str, arguments: Sequence[str]) -> None:
    wants_help = bool(set(arguments[:1]) & _HELP or set(arguments) & (_HELP - {"help"}))
    arguments = [
        one for i, one in enumerate(arguments) if one not in _HELP or (one == "help" and i)
    ]
    if not arguments:
        print(_overview(task))
        return
    name, *arguments = arguments
    if name not in COMMANDS:
        raise UserError(f"{name!r} is not a command; start with one of {', '.join(COMMANDS)}")
    command = COMMANDS[name]
    given = flags.parse(command.groups, arguments)
    if "plugin" in given:
        process.load_plugin(given["plugin"])
    if wants_help:
        print(_help(task, name, command, given))
        return
    groups = [*command.groups, *_model_settings(task, command, given), Cluster]
    given = flags.parse(groups, arguments, strict=f"{task.command} {name}")
    for group in command.groups:
        group.take(dict(given))
    for flag in command.required:
        if not given.get(flag):
            raise UserError(f"--{flag} is missing; see `{task.command} {name} --help`")
    given.pop("plugin", None)
    with process.joined(Cluster.take(given)):
        from reco_core.cli import actions

        getattr(actions, name)(pkgutil.resolve_name(recommender), **given)


def _model_settings(task: Task, command: Command, given: dict[str, Any]) -> list[type[Settings]]:
    """The settings of the models that the command line names, or else of the default ones."""
    if not command.trains:
        return []
    entries = given.get("models", given.get("model", "")).split(",")
    names = [entry.partition(":")[0].strip() for entry in entries]
    return [task.models.config_type(name or task.default_model) for name in names]


def _overview(task: Task) -> str:
    lines = [f"  {name:<11}{command.summary}" for name, command in COMMANDS.items()]
    usage = f"Usage: {task.command} COMMAND [--flag=value ...] [--flagfile=FILE]"
    return "\n".join([usage, "", *lines, "", f"`{task.command} COMMAND --help` lists its flags."])


def _help(task: Task, name: str, command: Command, given: dict[str, Any]) -> str:
    named = given.keys() & {"model", "models"}
    groups = [*command.groups, *(_model_settings(task, command, given) if named else []), Cluster]
    hidden = () if task.catalogue == "store" else ("time", "store_column")
    required = " ".join(f"--{flag}=..." for flag in command.required)
    parts = [f"Usage: {task.command} {name} {required} [flags]", command.summary]
    parts.append(flags.describe(groups, hidden))
    if command.trains:
        parts.append(f"Models: {', '.join(task.models.names())}. Default: {task.default_model}.")
    return "\n\n".join(parts)
