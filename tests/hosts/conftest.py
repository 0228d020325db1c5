"""Real processes, joined over loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from launch.local import free_port

ROOT = Path(__file__).parents[2]
PATIENCE = 900
"""Seconds after which a process counts as hung."""


class Processes:
    """Starts Python processes on CPU devices, and ends any that a test leaves behind."""

    def __init__(self):
        self._started = []

    def start(self, *arguments, devices=1):
        environment = os.environ | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
            "XLA_FLAGS": "--xla_backend_optimization_level=0",  # Compiles sooner.
            "PYTHONPATH": str(ROOT),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        self._started.append(subprocess.Popen(command, env=environment, cwd=ROOT, **pipes))
        return self._started[-1]

    def start_two(self, *arguments, devices=1, own=((), ())):
        """`own` has more arguments for each."""
        cluster = f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2"
        cluster += (f"--host_timeout={PATIENCE}",)  # A busy machine is not a dead one.
        return [
            self.start(*arguments, *more, *cluster, f"--process_id={number}", devices=devices)
            for number, more in enumerate(own)
        ]

    def finish(self, child, status=0):
        """Its standard output and error."""
        output, errors = child.communicate(timeout=PATIENCE)
        assert child.returncode == status, errors
        return output, errors

    def close(self):
        for child in self._started:
            for end in (child.terminate, child.kill):
                end()
                try:
                    child.communicate(timeout=30)
                except subprocess.TimeoutExpired:
                    continue
                break


@pytest.fixture(scope="module")
def processes():
    started = Processes()
    yield started
    started.close()
