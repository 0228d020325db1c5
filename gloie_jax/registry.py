"""The basket models by name."""

from reco_core.models.registry import Registry
from reco_core.task import Task

MODELS = Registry()
MODELS.add("gloie_plus", "gloie_jax.plus.model:GloiePlus")

_GLOIE, _VAE = "gloie_jax.gloie:Gloie", "gloie_jax.vae:Vae"
MODELS.add("gloie", _GLOIE)
MODELS.add("gloie_exact", _GLOIE, exact_density=True)
MODELS.add("gloie_gaussian", _GLOIE, distribution="gaussian")
MODELS.add("gloie_multinomial", _GLOIE, distribution="multinomial")
MODELS.add("gloie_weight_fusion", _GLOIE, fusion="weight")
MODELS.add("gloie_learned_w", _GLOIE, learned_w=True)
MODELS.add("vae", _VAE)
MODELS.add("vae_exact", _VAE, exact_density=True)
MODELS.add("vae_gaussian", _VAE, distribution="gaussian")
MODELS.add("vae_multinomial", _VAE, distribution="multinomial")

MODELS.add("dnntsp", "gloie_jax.dnntsp:Dnntsp")
MODELS.add("sets2sets", "gloie_jax.baselines.sets2sets:Sets2Sets")
MODELS.add("tifu_knn", "gloie_jax.baselines.tifu_knn:TifuKnn")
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
