"""Training examples: each basket, to be foretold from the baskets before it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gloie_jax.plus.config import PlusConfig
from gloie_jax.plus.ledger import FOLDS, Ledger, Pasts
from gloie_jax.plus.popularity import SMOOTHING, popularity
from reco_core.data import ragged
from reco_core.data.negatives import sample_chances
from reco_core.data.orders import Orders
from reco_core.data.periods import DAY
from reco_core.models.base import Batch
from reco_core.ops.padding import bucket, pad_rows

AGES = 4
"""How many numbers describe an example's age. All are zero for the present."""
SNAPSHOTS, SNAPSHOT_CELLS = 256, 2**23
"""How often popularity is taken in the course of a timed log, and the most items x snapshots."""
EPOCH_SLOTS = 5_000_000
"""An epoch that would cost more than this many slots takes a sample of the examples."""
ROW_SLOTS = 16
"""What an example costs besides its slots, in slots."""
ANONYMOUS = 0.04
"""The share of slots whose item is hidden, to teach what to make of an item never seen."""
AHEAD, TAU = 4, 0.6
"""The Tweedie target sums this many coming baskets, each worth TAU times the one before."""


class Lines(NamedTuple):
    """Order lines of the B examples, sorted by row. Padding has row B and value 0."""

    row: np.ndarray
    item: np.ndarray
    value: np.ndarray


class Examples(NamedTuple):
    """A batch. The first five fields are the input, and the others only enter the loss."""

    pasts: Pasts
    age: np.ndarray
    """float32 [B, AGES]: how long before the end of the log the example lies."""
    snapshot: np.ndarray
    """int32 [B]: the latest popularity from before the target."""
    foresight: np.ndarray
    """float32 [S]. A log with no clock has one snapshot, of all baskets. This is what the target
    and the user's later baskets added to the slot's log popularity, to be taken out again."""
    anonymous: np.ndarray
    """bool [S]: the slots that get a row of zeros for an embedding."""
    weight: np.ndarray
    """float32 [B]; 0 on padding."""
    size: np.ndarray
    """float32 [B]: the target's size; 0 on padding."""
    repeated: np.ndarray
    """bool [S]: whether the target holds the slot's item."""
    discovered: Lines
    """The target's other items."""
    future: Lines | None
    """The Tweedie target."""
    sample: np.ndarray
    """int32 [M]: distinct items that stand for the catalogue."""
    sample_weight: np.ndarray
    """float32 [M]: 1 / the chance of being drawn; 0 on padding."""


def targets_of(log: Orders, *, every_prefix: bool) -> np.ndarray:
    """The orders to foretell: those that hold an item and follow another of the same user."""
    opens = ragged.run_starts(log.user)
    return np.flatnonzero(~opens & (np.diff(log.starts) > 0) & (every_prefix | np.roll(opens, -1)))


def epoch_share(widths: np.ndarray) -> float:
    """The share of the examples, which have so many slots each, that an epoch can afford."""
    return float(min(EPOCH_SLOTS / (widths + ROW_SLOTS).sum(), 1))


class Epochs:
    """Cuts a log into batches of one shape.

    Slots lie end to end, and examples are dealt to batches in order of their width, so batches
    fill evenly and a long history pads nobody else's.
    """

    def __init__(self, ledger: Ledger, config: PlusConfig) -> None:
        assert config.batch_size and config.sampled_items and config.trend_days
        self.ledger, self.config, log = ledger, config, ledger.log
        self.trend_days = config.trend_days
        self.targets = targets_of(log, every_prefix=config.every_prefix)
        self.widths = ledger.most_slots(self.targets - 1)
        self.folds = FOLDS if config.neighbours or config.leads or config.cycles else 1
        self.members = [
            np.flatnonzero(ledger.folds[log.user[self.targets]] % self.folds == fold)
            for fold in range(self.folds)
        ]
        share = epoch_share(self.widths)
        self.drawn = [int(np.ceil(len(members) * share)) for members in self.members]
        self.rows = min(config.batch_size, max(self.drawn))
        self.steps = sum(-(-drawn // self.rows) for drawn in self.drawn)

        if ledger.timed:
            count = int(np.clip(SNAPSHOT_CELLS // len(log.items), 8, SNAPSHOTS))
            # As many targets between any two, so a stray date far away wastes none of them.
            later = np.quantile(log.time[self.targets], np.arange(1, count) / count)
            self.moments = np.append(log.time.min(), later)
        else:
            self.moments = np.array([log.end + 1])
        self.popularity = popularity(log, self.moments, self.trend_days if ledger.timed else None)
        counts = np.bincount(log.item, minlength=len(log.items))
        self.chance = sample_chances(counts, config.sampled_items)
        later = ledger.later_purchases * (not ledger.timed)
        self.foresight = -np.log1p(-later / (counts[log.item] + SMOOTHING)).astype(np.float32)

    def __call__(self, rng: np.random.Generator) -> Iterator[Batch]:
        hands = []
        for members, drawn in zip(self.members, self.drawn, strict=True):
            chosen = rng.permutation(members)[:drawn]
            chosen = self.targets[chosen[np.argsort(self.widths[chosen], kind="stable")]]
            steps = -(-drawn // self.rows)
            hands += [chosen[step::steps] for step in range(steps)]
        items = rng.permutation(len(self.chance))
        reach = np.cumsum(self.chance[items])
        widths = self._widths(hands)
        for hand in rng.permutation(len(hands)):
            # Systematic sampling: evenly spaced points along the items' chances, laid end to end.
            points = rng.random() + np.arange(round(reach[-1]))
            sample = np.unique(items[np.searchsorted(reach[:-1], points, side="right")])
            yield Batch(self._examples(hands[hand], sample, widths, rng), len(hands[hand]))

    def _widths(self, hands: list[np.ndarray]) -> list[int]:
        """Room for a batch's slots, target lines and future lines. Epochs rarely differ in it."""
        starts, widths = self.ledger.log.starts, []
        for needs, spread in (
            (lambda targets: self.ledger.most_slots(targets - 1), 0),
            (lambda targets: self.ledger.size[targets], 5),
            (lambda targets: starts[self._horizon(targets)] - starts[targets], 5),
        ):
            need = needs(self.targets)
            usual = 1.03 * self.rows * need.mean() + spread * self.rows**0.5 * need.std()
            most = max(needs(hand).sum() for hand in hands)
            widths.append(-(-bucket(most, least=int(usual + need.max()), growth=1.25) // 64) * 64)
        return widths

    def _horizon(self, targets: np.ndarray) -> np.ndarray:
        log = self.ledger.log
        return np.minimum(targets + AHEAD, log.user_starts[log.user[targets] + 1])

    def _examples(
        self, targets: np.ndarray, sample: np.ndarray, widths: list[int], rng: np.random.Generator
    ) -> Examples:
        ledger, log, last = self.ledger, self.ledger.log, targets - 1
        # Nobody knows when the next order will come, so each is foretold from some time before it.
        wait = np.minimum(ledger.day[targets] - ledger.day[last], 2 * self.trend_days)
        today = ledger.day[targets] - wait * rng.random(len(targets))
        today = np.floor(today) if log.clock == "date" else today
        row, line = slots = ledger.slots(last)
        owner, bought = ragged.members(log.starts, targets)
        new = ledger.previous_line[bought] < ledger.first_line[last][owner]
        # Stale popularity would teach the embeddings each late rise, which then counts twice.
        snapshot = np.searchsorted(self.moments[1:], log.time[targets], side="right")
        age = self._age(targets)
        weight = 1 - age[:, 1] / 2
        if ledger.timed:  # A question asked at a random time more often falls in a long gap.
            weight *= 0.05 + wait / (2 * self.trend_days)
        columns = -(-round(self.chance.sum()) // 64) * 64
        return Examples(
            pasts=ledger.pasts(last, today, slots, (self.rows, widths[0])),
            age=pad_rows(age, self.rows),
            snapshot=pad_rows(snapshot.astype(np.int32), self.rows),
            foresight=pad_rows(self.foresight[line], widths[0]),
            anonymous=rng.random(widths[0]) < ANONYMOUS,
            weight=pad_rows(weight, self.rows),
            size=pad_rows(ledger.size[targets].astype(np.float32), self.rows),
            repeated=pad_rows(ledger.next_order[line] == targets[row], widths[0]),
            discovered=self._lines(owner[new], bought[new], np.ones(new.sum()), widths[1]),
            future=self._future(targets, widths[2]) if self.config.tweedie else None,
            sample=pad_rows(sample.astype(np.int32), columns, len(log.items)),
            sample_weight=pad_rows(1 / self.chance[sample].astype(np.float32), columns),
        )

    def _age(self, targets: np.ndarray) -> np.ndarray:
        """By the calendar or, without one, by how many baskets the user went on to buy.

        It is the target's age. A recent question has a target only if that came soon, so the
        question's age would teach that the present's next order is always minutes away.
        """
        log = self.ledger.log
        if self.ledger.timed:
            days = (log.end - log.time[targets]) / DAY
            units, share = days / self.trend_days, days / max((log.end - self.moments[0]) / DAY, 1)
        else:
            end = log.user_starts[log.user[targets] + 1]
            units = 3.0 * (end - 1 - targets)
            share = (end - 1 - targets) / (end - self.ledger.opening[targets])
        columns = -np.expm1(-units), -np.expm1(-units / 8), share, share**2
        return np.stack(columns, axis=1, dtype=np.float32) * self.config.drift

    def _future(self, targets: np.ndarray, width: int) -> Lines:
        log = self.ledger.log
        row, line = ragged.spans(log.starts[targets], log.starts[self._horizon(targets)])
        return self._lines(row, line, TAU ** (log.line_order[line] - targets[row]), width)

    def _lines(self, row: np.ndarray, line: np.ndarray, value: np.ndarray, width: int) -> Lines:
        return Lines(
            pad_rows(row.astype(np.int32), width, self.rows),
            pad_rows(self.ledger.log.item[line], width),
            pad_rows(value.astype(np.float32), width),
        )
