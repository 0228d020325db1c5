"""A Cloud TPU slice that exists already: TPU VMs through `gcloud`, or a GKE JobSet."""

import dataclasses
import json
import math
import re
import shlex
from pathlib import Path
from typing import Any

from launch.job import Call, Job
from reco_core.errors import UserError
from reco_core.settings import Settings, setting

_LABEL = r"[a-z]([-a-z0-9]*[a-z0-9])?"
_LONGEST_JOBSET_NAME = 40
"""Its pods' names add to it, and have at most 63 characters."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TpuVm(Settings):
    """Every worker of a TPU VM slice."""

    tpu: str | None = setting(None, "The slice's name.")
    zone: str | None = setting(None, "Its zone. Default: gcloud's own.")
    project: str | None = setting(None, "Its project. Default: gcloud's own.")
    copy: str | None = setting(None, "Files or folders to copy to each home folder, with commas.")
    setup: str | None = setting(None, "A shell command that each worker runs first.")
    python: str = setting("python3", "The workers' Python, which has this library installed.")

    def calls(self, job: Job) -> list[Call]:
        tpu = _matching("tpu", self.tpu, r"[a-zA-Z][-\w]*", "the slice's name")
        job.require_bucket()
        calls = [self._gcloud("scp", *self._copied(), f"{tpu}:", "--recurse")] if self.copy else []
        commands = [self.setup, shlex.join(job.command(self.python, "--distributed"))]
        return calls + [self._gcloud("ssh", tpu, f"--command={one}") for one in commands if one]

    def _copied(self) -> list[str]:
        """Absolute, so that none reads as a flag or as another host's."""
        paths = [
            Path(name).expanduser().absolute() for name in (self.copy or "").split(",") if name
        ]
        for path in paths:
            if not path.exists():
                raise UserError(f"--copy: {path} does not exist; check the path")
        return list(map(str, paths))

    def _gcloud(self, *words: str) -> Call:
        given = {"zone": self.zone, "project": self.project}
        where = [f"--{name}={value}" for name, value in given.items() if value]
        return Call(["gcloud", "compute", "tpus", "tpu-vm", *words, "--worker=all", *where])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gke(Settings):
    """A JobSet on the cluster that kubectl points at."""

    name: str | None = setting(None, "The JobSet's name.")
    image: str | None = setting(None, "A container image with this library installed.")
    accelerator: str | None = setting(None, "The nodes' TPU type, such as tpu-v6e-slice.")
    topology: str | None = setting(None, "The slice's shape, such as 4x4.")
    chips_per_host: int = setting(4, "TPU chips on each node.", low=1)
    namespace: str | None = setting(None, "Default: kubectl's own.")
    service_account: str | None = setting(None, "One that may write to the workdir's bucket.")
    restarts: int = setting(10, "How often a failed or preempted slice is resumed.", low=0)
    python: str = setting("python3", "The image's Python.")

    def calls(self, job: Job) -> list[Call]:
        namespace = [f"--namespace={self.namespace}"] if self.namespace else []
        manifest = json.dumps(self._jobset(job), indent=2)
        job.require_bucket()
        return [Call(["kubectl", "create", *namespace, "--filename=-"], manifest)]

    def _jobset(self, job: Job) -> dict[str, Any]:
        name = _matching(
            "name",
            self.name,
            rf"(?=.{{1,{_LONGEST_JOBSET_NAME}}}$){_LABEL}",
            f"up to {_LONGEST_JOBSET_NAME} lower-case letters, digits and hyphens",
        )
        hosts, chips = self._slice()
        one_slice = {
            "parallelism": hosts,
            "completions": hosts,
            "completionMode": "Indexed",
            "backoffLimit": 0,  # One pod cannot rejoin the others, so all start again.
            "template": {"spec": self._pod(job, hosts, chips)},
        }
        return {
            "apiVersion": "jobset.x-k8s.io/v1alpha2",
            "kind": "JobSet",
            "metadata": {
                "name": name,
                "annotations": {
                    "alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"
                },
            },
            "spec": {
                "failurePolicy": {
                    "maxRestarts": self.restarts,
                    "restartStrategy": "BlockingRecreate",  # The old pods finish saving first.
                },
                "replicatedJobs": [
                    {"name": "slice", "replicas": 1, "template": {"spec": one_slice}}
                ],
            },
        }

    def _slice(self) -> tuple[int, int]:
        """Hosts, and chips on each."""
        shape = _matching("topology", self.topology, r"[1-9]\d*(x[1-9]\d*){1,2}", "one such as 4x4")
        chips = math.prod(map(int, shape.split("x")))
        each = min(chips, self.chips_per_host)
        if chips % each:
            raise UserError(
                f"--topology={shape} is no whole number of hosts; check --chips_per_host"
            )
        return chips // each, each

    def _pod(self, job: Job, hosts: int, chips: int) -> dict[str, Any]:
        command = job.command(self.python, *["--distributed"] * (hosts > 1))
        container = {
            "name": "run",
            "image": _matching("image", self.image, r"\S+", "a container image"),
            "command": [word.replace("$", "$$") for word in command],  # Or $(NAME) is expanded.
            "resources": {"limits": {"google.com/tpu": chips}},
        }
        accelerator = _matching(
            "accelerator", self.accelerator, _LABEL, "one such as tpu-v6e-slice"
        )
        account = {"serviceAccountName": self.service_account} if self.service_account else {}
        return account | {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 300,
            "nodeSelector": {
                "cloud.google.com/gke-tpu-accelerator": accelerator,
                "cloud.google.com/gke-tpu-topology": self.topology,
            },
            "containers": [container],
        }


def _matching(flag: str, value: str | None, pattern: str, wanted: str) -> str:
    if value is None or not re.fullmatch(pattern, value):
        problem = "is missing" if value is None else f"cannot be {value!r}"
        raise UserError(f"--{flag} {problem}; give {wanted}")
    return value
