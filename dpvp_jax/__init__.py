"""Which stores will this user order from at this time?"""

from typing import TYPE_CHECKING

from dpvp_jax.registry import MODELS
from reco_core.errors import UserError
from reco_core.lazy import on_first_use

if TYPE_CHECKING:
    from dpvp_jax.recommender import StoreRecommender
else:
    __getattr__ = on_first_use(StoreRecommender="dpvp_jax.recommender")

__all__ = ["MODELS", "StoreRecommender", "UserError"]
