"""The usual way to cut an epoch into batches."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reco_core.models.base import Arrays, Batch, Stage
from reco_core.ops.padding import pad_rows


def shuffled_stage(
    name: str,
    examples: int,
    batch_size: int,
    build: Callable[[np.ndarray, np.ndarray, np.random.Generator], Arrays],
    **options: Any,
) -> Stage:
    """A stage whose epoch visits each example once, in a new random sequence.

    `build(rows, where, rng)` makes a batch's arrays from int [B] example numbers. The last
    batch is padded to B, and bool [B] `where` is False on that padding.
    """
    size = min(batch_size, examples)

    def batches(rng: np.random.Generator) -> Iterator[Batch]:
        sequence = rng.permutation(examples)
        for first in range(0, examples, size):
            rows = sequence[first : first + size]
            where = np.arange(size) < len(rows)
            yield Batch(build(pad_rows(rows, size, rows[0]), where, rng), len(rows))

    return Stage(name, batches, steps=-(-examples // size), **options)
