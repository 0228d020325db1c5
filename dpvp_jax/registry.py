"""The store models by name."""

from reco_core.models.registry import Registry
from reco_core.task import Task

MODELS = Registry()
MODELS.add("dpvp_plus", "dpvp_jax.plus.model:DpvpPlus")
MODELS.add("dpvp", "dpvp_jax.dpvp:Dpvp")
MODELS.add("popularity", "dpvp_jax.baselines.counting:Popularity")
MODELS.add("history", "dpvp_jax.baselines.counting:History")

STORES = Task(
    command="dpvp",
    catalogue="store",
    models=MODELS,
    default_model="dpvp_plus",
    popular="popularity",
    personal="history",
)
