"""A study's workdir: `study.json` says which data and split its `runs/` are of."""

import hashlib
import json
import urllib.parse
from collections.abc import Mapping

from etils import epath

from reco_core import hosts
from reco_core.data.dataset import Dataset
from reco_core.errors import UserError
from reco_core.settings import RunOptions
from reco_core.storage import arrays, files
from reco_core.storage.workdir import REPORT, RUN, Workdir
from reco_core.studies.plan import Values, pairs
from reco_core.task import Task

STUDY = "study.json"
RESULTS, PERIODS, SWEEP = "results.csv", "periods.csv", "sweep.csv"
MARKDOWN, LATEX = "results.md", "results.tex"
_OUTPUTS = (RESULTS, PERIODS, SWEEP, MARKDOWN, LATEX, REPORT)
_LONGEST_NAME = 160


class StudyFolder:
    def __init__(self, path: files.PathLike) -> None:
        self.path = Workdir(path).path

    def claim(self, task: Task, dataset: Dataset, options: RunOptions) -> None:
        """Refuses a folder that holds anything but studies of this split."""
        record = {
            "command": task.command,
            "data": arrays.fingerprint(arrays.dataset_arrays(dataset)),
            "valid_days": options.valid_days,
            "test_days": options.test_days,
        }
        hosts.on_leader(lambda: self._claim(json.dumps(record, indent=2) + "\n"))

    def _claim(self, text: str) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file; give a folder as --workdir")
        if (self.path / STUDY).exists():
            if (self.path / STUDY).read_bytes() != text.encode():
                raise UserError(
                    f"{self.path} holds a study of other data, or of another split (see its "
                    f"{STUDY}); choose another --workdir, or delete that one"
                )
            return
        for name in (RUN, *_OUTPUTS):
            if (self.path / name).exists():
                raise UserError(
                    f"{self.path} holds a {name} that is not a study's; choose another --workdir"
                )
        files.write_text(self.path / STUDY, text)

    def run(self, model: str, settings: Values, seed: int) -> epath.Path:
        """The workdir of one run, such as `runs/lightgcn,layers=3/seed0`."""
        name = urllib.parse.quote(",".join([model, *pairs(settings)]), safe=",=")
        if len(name) > _LONGEST_NAME:
            name = f"{name[:_LONGEST_NAME]},{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        return self.path / "runs" / name / f"seed{seed}"

    def publish(self, outputs: Mapping[str, bytes], name: str | None) -> None:
        """Replaces the last study's tables, so that none of them is left beside this one's."""
        hosts.on_leader(lambda: self._publish(outputs, name))

    def _publish(self, outputs: Mapping[str, bytes], name: str | None) -> None:
        for folder in [self.path, *([self.path / "studies" / name] if name else [])]:
            for file in _OUTPUTS:
                if file in outputs:
                    with files.replacing(folder / file) as stream:
                        stream.write(outputs[file])
                else:
                    (folder / file).unlink(missing_ok=True)
