import dataclasses
import json

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

from gloie_jax.baselines.counting import PersonalToppop, Toppop
from reco_core.models.base import Model
from reco_core.models.batching import shuffled_stage
from reco_core.models.registry import Registry
from reco_core.settings import Config, default, setting
from reco_core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiceConfig(Config):
    epochs: int = default(Config, "epochs", 1)
    learning_rate: float = default(Config, "learning_rate", 0.01)
    label: str = setting("", "Any text.")
    broken: bool = setting(False, "Whether it has a bug.")


class Dice(Model):
    """Scores that the seed draws."""

    config: DiceConfig

    def setup(self):
        self.scores = self.param("item_scores", nn.initializers.normal(1.0), (self.sizes.items,))

    @nn.nowrap
    def stages(self, index, log):
        if self.config.broken:
            raise KeyError("<b>a bug</b>")
        return [shuffled_stage("dice", 4, 4, lambda rows, where, rng: where)]

    def loss(self, graph, where):
        return (self.scores**2).mean()

    def score(self, encoded, users, when):
        return jnp.tile(self.scores, (len(users), 1))


@pytest.fixture(scope="session")
def task():
    models = Registry()
    models.add("own", PersonalToppop)
    models.add("forgetful", PersonalToppop, decay=0.1)
    models.add("toppop", Toppop)
    models.add("dice", Dice)
    return Task("gloie", "item", models, default_model="dice", popular="toppop", personal="own")


@pytest.fixture(scope="session")
def baskets(tmp_path_factory):
    """Plain JSON in which each user gives up twelve items for two others, and keeps to those."""
    rng = np.random.default_rng(0)
    users = {}
    for user in range(60):
        items = [f"i{item}" for item in rng.permutation(40)]
        users[f"u{user}"] = [items[:12], items[:12], items[:12], items[12:14], items[12:14]]
    path = tmp_path_factory.mktemp("baskets") / "baskets.json"
    path.write_text(json.dumps(users))
    return path
