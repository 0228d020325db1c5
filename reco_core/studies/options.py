"""The flags that `compare` has beyond those of `train`. Nothing here imports JAX."""

import dataclasses
import re

from reco_core.errors import UserError
from reco_core.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class StudyOptions(Settings):
    models: str | None = setting(
        None,
        "The models, each perhaps with settings of its own, as 'a,b:dim=20:layers=3'. "
        "Default: one model and the counting baselines.",
    )
    seeds: int = setting(1, "How many seeds each model is trained with, from --seed.", low=1)
    sweep: str | None = setting(
        None, "Values to choose among on validation, as 'layers=1,2,3' or 'dim=20,50;layers=1,2'."
    )
    metric: str = setting("ndcg@10", "The figure that a sweep chooses by, and the charts draw.")
    name: str | None = setting(
        None, "Also keeps the tables and report in studies/NAME, for studies that share a workdir."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and not re.fullmatch(r"\w[\w.-]{0,99}", self.name):
            raise UserError(f"--name={self.name} cannot name a folder; use letters, digits and _")
