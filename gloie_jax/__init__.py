"""What will be in this user's next basket?"""

from typing import TYPE_CHECKING

from gloie_jax.registry import MODELS
from reco_core.errors import UserError
from reco_core.lazy import on_first_use

if TYPE_CHECKING:
    from gloie_jax.recommender import BasketRecommender
else:
    __getattr__ = on_first_use(BasketRecommender="gloie_jax.recommender")

__all__ = ["MODELS", "BasketRecommender", "UserError"]
