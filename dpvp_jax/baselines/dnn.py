"""DNN: the DPVP paper's MLP on a user's and a store's embeddings, with no graph."""

import dataclasses

from dpvp_jax.baselines.towers import TowerConfig, Towers
from reco_core.settings import default


@dataclasses.dataclass(frozen=True, kw_only=True)
class DnnConfig(TowerConfig):
    epochs: int | None = default(TowerConfig, "epochs", 50)
    learning_rate: float | None = default(TowerConfig, "learning_rate", 0.02)
    patience: int = default(TowerConfig, "patience", 5)


class Dnn(Towers):
    config: DnnConfig
