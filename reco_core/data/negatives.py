"""Negatives: stores that a user has not ordered from, and samples that stand for a catalogue."""

import numpy as np

from reco_core.data import ragged
from reco_core.data.orders import Orders


def sample_chances(counts: np.ndarray, draws: int) -> np.ndarray:
    """Each row's chance of being among the draws: as (count + 1) ** 0.75, but at most 1.

    >>> sample_chances(np.array([0, 0, 80]), 2).tolist()
    [0.5, 0.5, 1.0]
    """
    if draws >= len(counts):
        return np.ones(len(counts))
    weight = (counts.astype(np.float64) + 1) ** 0.75
    falling = np.sort(weight)[::-1]
    # With the k heaviest certain, the rest share draws - k. The right k gives the largest scale.
    scale = (draws - np.arange(draws)) / np.cumsum(falling[::-1])[::-1][:draws]
    return np.minimum(weight * scale.max(), 1)


class NegativeSampler:
    """Draws a number below the count of a user's unvisited stores, then finds that store."""

    def __init__(self, log: Orders, also: tuple[np.ndarray, np.ndarray] | None = None) -> None:
        """`also` holds more visits, as user rows and store rows."""
        self._stores = len(log.stores)
        visits = log.user.astype(np.int64) * self._stores + log.store
        if also is not None:
            visits = np.concatenate([visits, also[0].astype(np.int64) * self._stores + also[1]])
        visits = np.sort(visits)
        visits = visits[ragged.run_starts(visits)]
        user = visits // self._stores
        visited = np.bincount(user, minlength=len(log.users))
        self._starts = ragged.starts_of(visited)
        self._unvisited_before = visits - ragged.places(user)
        self.unvisited = self._stores - visited
        """int [users]: how many stores each user has never ordered from."""

    def draw(self, users: np.ndarray, rng: np.random.Generator, count: int = 0) -> np.ndarray:
        """int32 [B], or [B, count] with replacement; -1 for a user who has tried every store."""
        users = np.repeat(users[:, None], count, axis=1) if count else users
        return self._nth(users, rng.integers(np.maximum(self.unvisited[users], 1)))

    def draw_distinct(self, users: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
        """int32 [B, count] without replacement (Floyd's method); -1 where too few are left."""
        spare = np.maximum(self.unvisited[users] - count, 0)
        chosen = np.empty((count, len(users)), dtype=np.int32)
        for i in range(count):
            pick = rng.integers(spare + i + 1).astype(np.int32)
            chosen[i] = np.where((chosen[:i] == pick).any(axis=0), spare + i, pick)
        return self._nth(users[:, None], chosen.T)

    def _nth(self, users: np.ndarray, n: np.ndarray) -> np.ndarray:
        key = users.astype(np.int64) * self._stores + n
        skipped = np.searchsorted(self._unvisited_before, key, side="right") - self._starts[users]
        return np.where(n < self.unvisited[users], n + skipped, -1).astype(np.int32)
