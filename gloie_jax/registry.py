"""The basket models by name."""

from reco_core.models.registry import Registry
from reco_core.task import Task

MODELS = Registry()
MODELS.add("gloie_plus", "gloie_jax.plus.model:GloiePlus")
MODELS.add("toppop", "gloie_jax.baselines.counting:Toppop")
MODELS.add("personal_toppop", "gloie_jax.baselines.counting:PersonalToppop")

BASKETS = Task(
    command="gloie",
    catalogue="item",
    models=MODELS,
    default_model="gloie_plus",
    popular="toppop",
    personal="personal_toppop",
)
