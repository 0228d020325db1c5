"""The Python interface."""

from gloie_jax.registry import BASKETS
from reco_core.recommender import Recommender


class BasketRecommender(Recommender):
    """What will be in this user's next basket?"""

    task = BASKETS
