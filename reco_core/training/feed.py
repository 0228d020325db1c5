"""Getting batches to the devices ahead of the steps that use them."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from reco_core.models.base import Arrays, Batch
from reco_core.ops import mesh

_GROUP_BYTES = 2**24

Item = TypeVar("Item")


class Group(NamedTuple):
    """Consecutive batches of one shape, stacked and on the devices."""

    arrays: Arrays
    examples: np.ndarray
    """int32 [K]; 0 in the places after the last batch."""


def grouped(batches: Iterable[Batch], most: int) -> Iterator[Group]:
    """A group's length follows from its batches' shape, so each shape is compiled once."""
    waiting: list[Batch] = []
    for batch in batches:
        if waiting and _shapes(batch) != _shapes(waiting[0]):
            yield _stack(waiting, most)
            waiting = []
        waiting.append(batch)
        if len(waiting) == _length(batch, most):
            yield _stack(waiting, most)
            waiting = []
    if waiting:
        yield _stack(waiting, most)


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Makes each item in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def _shapes(batch: Batch) -> Any:
    leaves, structure = jax.tree.flatten(batch.arrays)
    return structure, [np.shape(leaf) for leaf in leaves]


def _length(batch: Batch, most: int) -> int:
    size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(batch.arrays))
    return min(max(_GROUP_BYTES // size, 1), most)


def _stack(batches: list[Batch], most: int) -> Group:
    length = _length(batches[0], most)

    def stack(*leaves: Any) -> np.ndarray:
        first = np.asarray(leaves[0])
        out = np.zeros((length, *first.shape), jax.dtypes.canonicalize_dtype(first.dtype))
        for i, leaf in enumerate(leaves):
            out[i] = leaf
        return out

    arrays, examples = jax.tree.map(stack, *batches)
    return Group(mesh.place(arrays, axis=1), examples)
