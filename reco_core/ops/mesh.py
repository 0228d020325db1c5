"""One mesh over every device, and moving arrays on and off it. It may have a single device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "devices"


@functools.cache
def device_mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


def sharding(axis: int | None) -> NamedSharding:
    """Splits that axis over the devices; None gives each device the whole array."""
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)
    return NamedSharding(device_mesh(), spec)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded:
    """An array whose split axis was lengthened from `length` so that the devices divide it."""

    array: jax.Array
    axis: int = dataclasses.field(metadata={"static": True})
    length: int = dataclasses.field(metadata={"static": True})


def place(tree: Any, *, axis: int = 0, split: Callable[[Any], bool] = lambda path: True) -> Any:
    """Puts host arrays on the mesh, each split along `axis` if it can be and `split(path)` agrees.

    Every process passes the same arrays and feeds only its own devices' share. Call `unpad` on
    the result under `jit`, where it costs nothing, to get the original shapes back.
    """
    devices = device_mesh().size
    if devices == 1:
        return jax.device_put(tree, sharding(None))

    def one(path: Any, leaf: Any) -> Any:
        array = np.asarray(leaf)
        if array.ndim <= axis or array.shape[axis] < devices or not split(path):
            return jax.make_array_from_callback(array.shape, sharding(None), array.__getitem__)
        length = array.shape[axis]
        if extra := -length % devices:
            array = np.pad(array, [(0, extra * (each == axis)) for each in range(array.ndim)])
        placed = jax.make_array_from_callback(array.shape, sharding(axis), array.__getitem__)
        return Padded(placed, axis, length) if extra else placed

    return jax.tree_util.tree_map_with_path(one, tree)


def unpad(tree: Any) -> Any:
    def one(leaf: Any) -> Any:
        if not isinstance(leaf, Padded):
            return leaf
        return leaf.array[(slice(None),) * leaf.axis + (slice(leaf.length),)]

    return jax.tree.map(one, tree, is_leaf=lambda leaf: isinstance(leaf, Padded))


def fetch(tree: Any) -> Any:
    """Whole NumPy copies, without padding, on every process."""
    if jax.process_count() > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return unpad(jax.tree.map(np.array, tree))


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` for an outermost function, with this platform's best compiler settings."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted() -> Callable[..., Any]:
            on_cpu = jax.default_backend() == "cpu"
            tuning = {"xla_cpu_prefer_vector_width": 512} if on_cpu else None
            return jax.jit(function, compiler_options=tuning, **options)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            return jitted()(*arguments)

        call.jitted = jitted  # type: ignore[attr-defined]
        return call

    return decorate
