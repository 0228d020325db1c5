"""The store models by name."""

from reco_core.models.registry import Registry
from reco_core.task import Task

MODELS = Registry()
MODELS.add("dpvp_plus", "dpvp_jax.plus.model:DpvpPlus")

_DPVP = "dpvp_jax.dpvp:Dpvp"
MODELS.add("dpvp", _DPVP)
MODELS.add("dpvp_full_period", _DPVP, levels="global", time_model="none")
MODELS.add("dpvp_user_food", _DPVP, levels="user_food")
MODELS.add("dpvp_food_level", _DPVP, levels="food")
MODELS.add("dpvp_user_store", _DPVP, levels="user_store")
MODELS.add("dpvp_store_level", _DPVP, levels="store")
MODELS.add("dpvp_global_level", _DPVP, levels="global")
MODELS.add("dpvp_no_time", _DPVP, time_model="none")
MODELS.add("dpvp_time_embedding", _DPVP, time_model="embedding")

MODELS.add("neumf", "dpvp_jax.baselines.neumf:Neumf")
MODELS.add("dnn", "dpvp_jax.baselines.dnn:Dnn")
MODELS.add("enmf", "dpvp_jax.baselines.enmf:Enmf")
MODELS.add("simplex", "dpvp_jax.baselines.simplex:Simplex")
MODELS.add("gcn", "dpvp_jax.baselines.convolutions:Gcn")
MODELS.add("gat", "dpvp_jax.baselines.attention:Gat")
MODELS.add("ngcf", "dpvp_jax.baselines.convolutions:Ngcf")
MODELS.add("hgt", "dpvp_jax.baselines.attention:Hgt")
MODELS.add("lightgcn", "dpvp_jax.baselines.convolutions:LightGcn")
MODELS.add("ultragcn", "dpvp_jax.baselines.ultragcn:UltraGcn")
MODELS.add("svd_gcn", "dpvp_jax.baselines.svd_gcn:SvdGcn")
MODELS.add("svd_gcn_time", "dpvp_jax.baselines.svd_gcn:SvdGcn", time_embedding=True)
MODELS.add("ease", "dpvp_jax.baselines.ease:Ease")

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
