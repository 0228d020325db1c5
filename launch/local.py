"""Several processes on this machine, joined over loopback."""

import dataclasses
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence

from launch.job import Call, Job
from reco_core.settings import Settings, setting

_LAST_WORDS_SECONDS = 20
"""Once a process has failed, how long the others have to say why and exit."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Local(Settings):
    """Processes on this machine."""

    processes: int = setting(2, "How many.", low=1, high=256)
    devices: int = setting(1, "Simulated CPU devices in each.", low=1, high=256)
    gpus: bool = setting(False, "Gives process N the GPU number N instead.")
    port: int | None = setting(None, "The coordinator's. Default: a free one.", low=1, high=65535)

    def calls(self, job: Job) -> list[Call]:
        cluster = (
            f"--coordinator=127.0.0.1:{self.port or free_port()}",
            f"--num_processes={self.processes}",
        )
        on_cpu = ["JAX_PLATFORMS=cpu", f"JAX_NUM_CPU_DEVICES={self.devices}"]
        calls = []
        for number in range(self.processes):
            devices = [f"JAX_LOCAL_DEVICE_IDS={number}"] if self.gpus else on_cpu
            command = job.command(sys.executable, *cluster, f"--process_id={number}")
            calls.append(Call(["env", *devices, *command]))
        return calls


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_side_by_side(calls: Sequence[Call]) -> int:
    """Returns the first failure's status. Ctrl-C and SIGTERM make the processes save and exit."""
    children = [subprocess.Popen(call.words, start_new_session=True) for call in calls]

    def stop(*_: object) -> None:
        for child in children:
            child.terminate()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    status, deadline = 0, float("inf")
    while True:
        statuses = [child.poll() for child in children]
        if not status and (status := next(filter(None, statuses), 0)):
            deadline = time.monotonic() + _LAST_WORDS_SECONDS
        if None not in statuses:
            return 128 - status if status < 0 else status
        if time.monotonic() > deadline:
            for child in children:
                child.kill()
        time.sleep(0.05)
