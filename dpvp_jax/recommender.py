"""The Python interface."""

from dpvp_jax.registry import STORES
from reco_core.recommender import Recommender


class StoreRecommender(Recommender):
    """Which stores will this user order from at this time?"""

    task = STORES
