"""The time of a training step, and what this machine can do at best."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reco_core.models.base import Arrays, Model, Stage
from reco_core.training.fit import fit


def step_seconds(model: Model, stage: Stage, variables: Arrays) -> tuple[float, float]:
    """The median time of a step, with its batch's preparation, and the first epoch's loss."""
    stages = [dataclasses.replace(stage, validate=False)]
    _, (first, *later) = fit(model, stages, variables, lambda _: ("", 0.0), 0)
    return float(np.median([e["train_seconds"] / e["steps"] for e in later])), first["loss"]


class Machine(NamedTuple):
    flops: float
    """A second, in a large matrix product."""
    bandwidth: float
    """Bytes a second, in a pass over 256 MB that reads and writes in place."""

    @classmethod
    def measure(cls) -> "Machine":
        product = _fastest(lambda a: a @ a, (2048, 2048))
        return cls(2 * 2048**3 / product, 2 * 2**28 / _fastest(lambda a: a + 1, (2**26,)))

    def seconds(self, flops: float, moved: float) -> float:
        return flops / self.flops + moved / self.bandwidth

    def __str__(self) -> str:
        return f"{self.flops / 1e9:.0f} GFLOP/s and {self.bandwidth / 1e9:.0f} GB/s"


def _fastest(function: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]) -> float:
    call, value, seconds = jax.jit(function, donate_argnums=0), jnp.zeros(shape), []
    for _ in range(6):
        started = time.perf_counter()
        value = call(value).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
