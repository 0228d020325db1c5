"""The launcher's command line."""

import dataclasses
import subprocess
import sys
from collections.abc import Sequence

from launch.cloud import Gke, TpuVm
from launch.job import Call, Job
from launch.local import Local, run_side_by_side
from reco_core.cli import flags
from reco_core.errors import UserError
from reco_core.settings import Settings, setting

TARGETS: dict[str, type[Local | TpuVm | Gke]] = {"local": Local, "tpu_vm": TpuVm, "gke": Gke}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Common(Settings):
    """For every target."""

    dry_run: bool = setting(False, "Prints what would be run, as a shell script, and runs nothing.")


def launch(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    own, command = arguments[:cut], arguments[cut + 1 :]
    if not own or {"--help", "-h"} & set(own):
        print(_usage())
        return 0
    if own[0] not in TARGETS:
        raise UserError(f"{own[0]!r} is not a target; start with one of {', '.join(TARGETS)}")
    job, kind = Job.of(command), TARGETS[own[0]]
    given = flags.parse([Common, kind], own[1:], strict="python -m launch")
    dry_run, calls = Common.take(given).dry_run, kind.take(given).calls(job)
    if not dry_run:
        return run_side_by_side(calls) if kind is Local else _run_in_turn(calls)
    if kind is Local:
        print(*(f"{call} &" for call in calls), "wait", sep="\n")
    else:
        print(*calls, sep=" &&\n")
    return 0


def _run_in_turn(calls: Sequence[Call]) -> int:
    for call in calls:
        try:
            status = subprocess.run(call.words, input=call.stdin, text=True, check=False).returncode
        except FileNotFoundError:
            raise UserError(f"{call.words[0]} is not on the PATH; install it and sign in") from None
        if status:
            return status
    return 0


def _usage() -> str:
    parts = ["Usage: python -m launch TARGET [flags] -- dpvp|gloie COMMAND [its flags]"]
    parts += [f"{name}: {kind.__doc__}\n{flags.describe([kind])}" for name, kind in TARGETS.items()]
    return "\n\n".join([*parts, f"{Common.__doc__}\n{flags.describe([Common])}"])


if __name__ == "__main__":
    try:
        sys.exit(launch(sys.argv[1:]))
    except UserError as error:
        sys.exit(f"error: {error}")
