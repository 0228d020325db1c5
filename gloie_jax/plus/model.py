"""`gloie_plus`: a global model of all items, fused with a local one of the user's own."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gloie_jax.plus.config import PlusConfig
from gloie_jax.plus.cooccurrence import cooccurrence
from gloie_jax.plus.crowd import Crowd, crowd_of
from gloie_jax.plus.examples import AGES, Epochs, Examples, Lines, epoch_share, targets_of
from gloie_jax.plus.ledger import FOLDS, Ledger, Pasts
from gloie_jax.plus.losses import Logits, basket_loss, future_loss, inclusion
from gloie_jax.plus.network import Items, Network, Reading, spread
from gloie_jax.plus.popularity import HALF_LIVES, popularity
from reco_core.data import ragged
from reco_core.data.orders import Entity, Orders
from reco_core.data.periods import DAY
from reco_core.errors import UserError
from reco_core.models.base import Evidence, Index, Model, Stage
from reco_core.ops.padding import bucket
from reco_core.ops.sparse import SparseMatrix, propagate


class Graph(NamedTuple):
    """What everyone's orders say about the items."""

    popularity: Any
    """float32 [items, 3, snapshots]. Outside training the one snapshot is the present."""
    cooccurrence: SparseMatrix | None
    """A stack: everyone's graph alone or, in training, for each fold the other folds' graph."""
    crowd: Crowd
    """Stacked likewise. With a clock it is by fold when serving too, as users are in the log."""
    prior: Any = None
    """In training, the precision of the embeddings' prior for each target line."""


class Encoded(NamedTuple):
    items: Items
    crowd: Crowd


class GloiePlus(Model):
    """The default basket model; docs/gloie-plus.md describes it."""

    config: PlusConfig

    probabilities: ClassVar[bool] = True
    pair_flops: ClassVar[int] = 200

    @classmethod
    def resolve(cls, config: PlusConfig, log: Orders) -> PlusConfig:
        targets = targets_of(log, every_prefix=config.every_prefix)
        if not len(targets):
            raise UserError(
                "no user has two baskets in the training part of the log, so gloie_plus has "
                "nothing to learn from; give a longer log, or use --model=personal_toppop"
            )
        ledger = Ledger(log, window=config.window, timed=False)
        examples = len(targets) * epoch_share(ledger.most_slots(targets - 1))
        return config.sized_for(log, examples=examples, lines=ledger.size[targets].sum())

    def setup(self) -> None:
        shape = self.sizes.items, self.config.dim
        self.item_embedding = self.param("item_embedding", nn.initializers.normal(0.03), shape)
        self.trend = self.param("trend", nn.initializers.zeros, (len(HALF_LIVES) - 1,))
        self.network = Network(self.config)
        if self.config.tweedie:
            shape = self.config.dim, self.config.dim + 1
            self.future = self.param("future", nn.initializers.zeros, shape)

    @nn.nowrap
    def index(self, log: Orders) -> Index:
        trend_days = self.config.trend_days if self._timed(log) else None
        present = popularity(log, np.array([log.present + 1]), trend_days)
        everyone = np.ones((1, len(log.users)), dtype=bool)
        ledger = self._ledger(log)
        crowds = self._crowds(ledger, _others(ledger) if ledger.timed else everyone)
        return Index(Graph(present, self._graphs(ledger, everyone), crowds))

    @nn.nowrap
    def stages(self, index: Index, log: Orders) -> list[Stage]:
        epochs = Epochs(self._ledger(log), self.config)
        ledger, others = epochs.ledger, _others(epochs.ledger)
        prior = np.float32(self.config.prior / epochs.ledger.size[epochs.targets].sum())
        graph = Graph(
            epochs.popularity, self._graphs(ledger, others), self._crowds(ledger, others), prior
        )
        return [Stage("gloie_plus", epochs, epochs.steps, graph, schedule="cosine")]

    @nn.nowrap
    def inputs(self, index: Index, history: Orders, users: np.ndarray) -> Pasts:
        distinct, place = np.unique(users, return_inverse=True)
        ledger = self._ledger(history.select(ragged.members(history.user_starts, distinct)[1]))
        last = np.cumsum(history.user_starts[distinct + 1] - history.user_starts[distinct]) - 1
        today = np.maximum(ledger.day[last[place]], history.present / DAY if ledger.timed else 0.0)
        slots = ledger.slots(last[place])
        width = bucket(len(slots[0]), least=max(32 * len(users), 256), growth=4)
        return ledger.pasts(last[place], today, slots, (len(users), width))

    def encode(self, graph: Graph) -> Encoded:
        trends = graph.popularity[..., 0]
        items = Items(self._embedding(graph, 0), trends, self._popular(trends))
        return Encoded(items, graph.crowd)

    def score(self, encoded: Encoded, inputs: Pasts, when: jax.Array) -> jax.Array:
        """The probability of each item being in the next basket."""
        reading = self._read(encoded, inputs)
        shares = self._shares(encoded.items, inputs, reading)
        if (leads := reading.leads) is not None:
            shares = shares.at[jnp.arange(len(shares))[:, None, None], leads.item].add(leads.weight)
            shares /= 1 + leads.weight.sum(axis=(1, 2))[:, None]
        return inclusion(shares, reading.draws[:, None])

    def explain(
        self, encoded: Encoded, inputs: Pasts, when: jax.Array, picks: jax.Array
    ) -> Evidence:
        """A repeat is its own reason. A discovery's is the past item that adds most to it."""
        row, item, rows = inputs.row, inputs.item[:, None], len(picks)
        picked, reading = spread(picks, row), self._read(encoded, inputs)
        pull = jnp.einsum("sd,skd->sk", reading.parts, encoded.items.embedding[picked])
        pull = jnp.where(picked == item, jnp.inf, pull * self.config.global_model)
        strongest = (pull > 0) & (pull == spread(jax.ops.segment_max(pull, row, rows), row))
        past = jax.ops.segment_max(jnp.where(strongest, item, -1), row, rows)
        if (leads := reading.leads) is not None:
            led = leads.towards(jnp.arange(picks.size) // picks.shape[1], picks.ravel())
            led = led.reshape(*picks.shape, -1)
            share = jnp.take_along_axis(self._shares(encoded.items, inputs, reading), picks, axis=1)
            source = jnp.take_along_axis(leads.source, led.argmax(axis=2), axis=1)
            past = jnp.where((past != picks) & (led.sum(axis=2) > share), source, past)
        return Evidence(jnp.maximum(past, -1))

    def embeddings(self, encoded: Encoded) -> dict[Entity, jax.Array]:
        return {"item": encoded.items.embedding[:, 1:]}

    def loss(self, graph: Graph, batch: Examples) -> jax.Array:
        pasts, new = batch.pasts, batch.discovered
        table = self._embedding(graph, pasts.fold[0])
        # One gather, so that the gradient is one scatter into one table.
        wanted = jnp.concatenate([pasts.item, new.item, batch.sample])
        cuts = np.cumsum([len(pasts.item), len(new.item)])
        own_items, new_items, sampled = jnp.split(spread(table, wanted), cuts)
        offsets = self._popular(spread(graph.popularity, batch.sample)).T
        offsets = offsets if len(offsets) == 1 else offsets[batch.snapshot]

        def trends(lines: Pasts | Lines) -> jax.Array:
            return graph.popularity[lines.item, :, spread(batch.snapshot, lines.row)]

        own_trends = trends(pasts) - jnp.outer(batch.foresight, jnp.array([1, 0, 0]))
        own = Items(own_items * ~batch.anonymous[:, None], own_trends, self._popular(own_trends))
        reading = self.network(pasts, batch.age, own, graph.crowd, train=True)
        found = (spread(reading.query, new.row) * new_items).sum(axis=1) + self._popular(
            trends(new)
        )
        logits = Logits(
            row=jnp.concatenate([pasts.row, new.row]),
            item=wanted[: cuts[1]],
            bought=jnp.concatenate([batch.repeated, new.value > 0]),
            exact=jnp.concatenate([reading.own, found]),
            sampled=reading.query @ sampled.T + offsets,
        )
        loss = basket_loss(logits, reading.draws, batch, len(table), reading.leads)
        # Adam takes large steps on rare rows. Weight decay alone lets them memorise their buyers.
        loss += graph.prior * (self.item_embedding**2).sum() / 2
        if (future := batch.future) is None:
            return loss
        change = reading.query @ self.future
        query, level = reading.query + change[:, 1:], change[:, 0] - np.log(len(table))
        coming = (spread(query, future.row) * table[future.item]).sum(axis=1)
        coming += spread(level, future.row) + self._popular(trends(future))
        anywhere = query @ sampled.T + level[:, None] + offsets
        return loss + self.config.tweedie * future_loss(coming, anywhere, batch, len(table))

    def _read(self, encoded: Encoded, pasts: Pasts) -> Reading:
        present = jnp.zeros((len(pasts.user), AGES))
        own = jax.tree.map(lambda table: table[pasts.item], encoded.items)
        return self.network(pasts, present, own, encoded.crowd, train=False)

    def _shares(self, items: Items, pasts: Pasts, reading: Reading) -> jax.Array:
        logits = reading.query @ items.embedding.T + items.popular
        return nn.softmax(logits.at[pasts.row, pasts.item].set(reading.own, mode="drop"))

    def _embedding(self, graph: Graph, fold: jax.Array | int) -> jax.Array:
        if graph.cooccurrence is None:
            return self.item_embedding
        matrix = jax.tree.map(lambda stack: stack[fold], graph.cooccurrence)
        return self.item_embedding + propagate(matrix, self.item_embedding)

    def _popular(self, trends: jax.Array) -> jax.Array:
        """The share's own weight is fixed: it is only where each item's learned bias starts."""
        return (
            trends[:, 0]
            + trends[:, 1] * (0.5 + self.trend[0])
            + trends[:, 2] * (0.5 + self.trend[1])
        )

    @nn.nowrap
    def _timed(self, log: Orders) -> bool:
        return self.config.real_time and log.clock != "position"

    @nn.nowrap
    def _ledger(self, log: Orders) -> Ledger:
        return Ledger(log, window=self.config.window, timed=self._timed(log))

    @nn.nowrap
    def _graphs(self, ledger: Ledger, groups: np.ndarray) -> SparseMatrix | None:
        """The co-occurrence graph of each of the bool [groups, users]; none if it is off."""
        if not self.config.neighbours:
            return None
        return SparseMatrix.stack([cooccurrence(ledger, g, self.config.neighbours) for g in groups])

    @nn.nowrap
    def _crowds(self, ledger: Ledger, groups: np.ndarray) -> Crowd:
        crowds = [crowd_of(ledger, users, self.config.leads) for users in groups]
        return Crowd(*map(np.stack, zip(*crowds, strict=True)))


def _others(ledger: Ledger) -> np.ndarray:
    """bool [FOLDS, users]: for each fold, the users outside it."""
    return ledger.folds != np.arange(FOLDS)[:, None]
