"""What a model provides to the one fit loop, evaluator and recommender."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reco_core.data.orders import Entity, Orders
from reco_core.settings import Config

Arrays = Any
"""A pytree of arrays: NumPy on the host, JAX once the library has put it on the devices."""


class Sizes(NamedTuple):
    """The lengths of the vocabularies."""

    users: int
    stores: int
    items: int

    @classmethod
    def of(cls, log: Orders) -> "Sizes":
        return cls(len(log.users), len(log.stores), len(log.items))


class Index(NamedTuple):
    """All that a model derives from a log. It is never saved, and is rebuilt for each log."""

    graph: Arrays = None
    """Goes to the devices, as the first argument of `encode`."""
    host: Any = None
    """Stays on the host, for `inputs` and `stages`."""


class Batch(NamedTuple):
    """One step's data. Each array's first axis is split over the devices."""

    arrays: Arrays
    examples: int
    """How many examples it holds, padding aside."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """Epochs of AdamW on one loss. Its other settings are those of `Config`."""

    name: str
    batches: Callable[[np.random.Generator], Iterator[Batch]]
    """One epoch, drawn from nothing but the generator. Each new shape compiles a new step."""
    steps: int
    """How many batches an epoch has."""
    graph: Arrays = None
    """The loss's first argument: arrays that every step reads."""
    loss: str = "loss"
    """The name of the method `(graph, batch.arrays) -> scalar`. It may call
    `self.make_rng("noise")` and update variables outside the "params" collection."""
    schedule: Literal["constant", "cosine"] = "constant"
    trains: tuple[str, ...] | None = None
    """The top-level names in "params" that it trains; None for all."""
    validate: bool = True
    """Whether to measure each epoch with `score`, stop early and keep the best weights."""


class Evidence(NamedTuple):
    """Which of a model's own terms weighed most for each pick: int32 [B, K], -1 for none."""

    past: jax.Array
    """The catalogue row in the user's history; the pick itself where that is the reason."""
    dish: jax.Array | None = None
    """The item that most draws the user to a store."""
    period: jax.Array | None = None
    """The place in `periods.PERIODS` of the orders that counted most."""


class Model(nn.Module):
    """A recommender of one catalogue: stores, or items. Subclass it, and declare a `config`.

    A variable whose own name starts with `user_`, `store_` or `item_` has a row for each id of
    that vocabulary, and no other variable's shape depends on `sizes`. The library splits such
    tables over devices, and moves their rows when the vocabulary changes. An id that training
    never saw gets a row of zeros.

    Host methods are `nn.nowrap` and use NumPy. The others are pure and run under `jit`.
    """

    config: Config
    sizes: Sizes

    probabilities: ClassVar[bool] = False
    """Whether scores are probabilities, so that their calibration is measured."""
    pair_flops: ClassVar[int] = 100
    """Roughly what one score costs. It sizes scoring batches and samples of targets."""
    sampled_validation: ClassVar[bool] = False
    """Whether to stop early on Hit@10 among 1 + 99 stores, not on the full ranking's NDCG@10."""

    @classmethod
    def resolve(cls, config: Any, log: Orders) -> Any:
        """Fills in the settings that were left open, from the training log."""
        return config

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        """Graphs and statistics of everyone in `log`. Some of its ids may have no orders."""
        return Index()

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        """How to train on `log`, of which `index` was made. A model that only counts has none."""
        return []

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> Arrays:
        """What `score` needs to know of B users, whatever the time. Bucket its shapes.

        Each user has an order in `history`, which has the indexed log's vocabularies. It is that
        log itself, except in a split by user, where it adds the held-out users' earlier baskets.
        Users come sorted by the length of their history, and may repeat.
        """
        return users

    def encode(self, graph: Arrays) -> Arrays:
        """The work that all queries share, such as propagation. It runs once per set of weights."""
        return graph

    def score(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> jax.Array:
        """Finite float32 [B, catalogue]. A row depends on no other row, and on no padding.

        when: int32 [B], local minutes since 1970: the time of the order asked about or, for
        baskets, of the history's last order.
        """
        raise NotImplementedError

    def score_pairs(
        self, encoded: Arrays, inputs: Arrays, when: jax.Array, candidates: jax.Array
    ) -> jax.Array:
        """`score` at int32 [B, C] catalogue rows. Override it where that is much cheaper."""
        return jnp.take_along_axis(self.score(encoded, inputs, when), candidates, axis=1)

    def explain(
        self, encoded: Arrays, inputs: Arrays, when: jax.Array, picks: jax.Array
    ) -> Evidence | None:
        """Why each of the int32 [B, K] picks scored as it did; None if the model cannot say."""
        return None

    def embeddings(self, encoded: Arrays) -> dict[Entity, jax.Array]:
        """A float32 [ids, d] table for each vocabulary that has one; alike ids point alike."""
        return {}

    def diagnostics(self, encoded: Arrays, inputs: Arrays, when: jax.Array) -> dict[str, jax.Array]:
        """Inner values that the report draws, such as gate weights."""
        return {}
