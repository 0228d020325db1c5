"""One mesh over every device, and moving arrays on and off it. It may have a single device."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from reco_core import hosts

AXIS = "devices"

Shape = tuple[int, ...]

_SMALL = 2**16
"""Each device gets the whole of a graph's array with fewer elements, to spare a collective."""

_chosen: list[tuple[Any, ...] | None] = [None]


def device_mesh() -> Mesh:
    return _mesh_of(_chosen[-1])


@contextlib.contextmanager
def only(devices: Sequence[Any]) -> Iterator[None]:
    """Makes these devices the mesh. Graphs and arrays made in the block are for use in it."""
    _chosen.append(tuple(devices))
    try:
        yield
    finally:
        _chosen.pop()


def sharding(axis: int | None) -> NamedSharding:
    """Splits that axis over the devices; None gives each device the whole array."""
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXIS)
    return NamedSharding(device_mesh(), spec)


def split(array: Any, axis: int | None = 0) -> Any:
    """Under `jit`, tells the compiler to split that axis, and its gradient's, over the devices.

    The axis may have any length. The values are unchanged, and one device is given no hint.
    """
    if device_mesh().size == 1:
        return array
    return jax.lax.with_sharding_constraint(array, sharding(axis))


def reshape(table: jax.Array, *shape: int) -> jax.Array:
    """Keeps a table's rows split, as the compiler does only where the devices divide them."""
    return split(split(table).reshape(shape))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded:
    """An array whose split axis was lengthened from `length` so that the devices divide it."""

    array: jax.Array
    axis: int = dataclasses.field(metadata={"static": True})
    length: int = dataclasses.field(metadata={"static": True})


def place(tree: Any, *, axis: int = 0, split: Callable[[Any], bool] = lambda path: True) -> Any:
    """Puts arrays on the mesh, each split along `axis` if it can be and `split(path)` agrees.

    Every process passes the same host arrays and feeds only its own devices' share. Traced
    arrays and `ShapeDtypeStruct`s get the same layout. Call `unpad` on the result under `jit`,
    where it costs nothing, to get the original shapes back.
    """
    if device_mesh().size == 1:
        return _on_one_device(tree)
    return jax.tree_util.tree_map_with_path(
        lambda path, leaf: _lay_out(leaf, axis if split(path) else None), tree
    )


def place_graph(tree: Any, *, split: Callable[[Shape], bool] = lambda shape: True) -> Any:
    """`place` for arrays that every step reads: large ones are split along their longest axis.

    A node that is already cut into a block for each device names that axis as `device_axis`.
    """
    if device_mesh().size == 1:
        return _on_one_device(tree)

    def one(node: Any) -> Any:
        if hasattr(node, "device_axis"):
            return place(node, axis=node.device_axis)
        shape = np.shape(node)
        large = math.prod(shape) >= _SMALL and split(shape)
        return _lay_out(node, shape.index(max(shape)) if large else None)

    return jax.tree.map(one, tree, is_leaf=lambda node: hasattr(node, "device_axis"))


def unpad(tree: Any) -> Any:
    def one(leaf: Any) -> Any:
        if not isinstance(leaf, Padded):
            return leaf
        return leaf.array[(slice(None),) * leaf.axis + (slice(leaf.length),)]

    return jax.tree.map(one, tree, is_leaf=lambda leaf: isinstance(leaf, Padded))


def fetch(tree: Any) -> Any:
    """Whole NumPy copies, without padding, on every process."""

    def one(leaf: Any) -> np.ndarray:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            leaf = leaf if leaf.is_fully_replicated else _gathered(leaf)
        return np.array(leaf)

    return unpad(jax.tree.map(one, tree))


def copy(tree: Any) -> Any:
    """New buffers with the same layout, which outlive a donation of the old ones."""
    return jax.tree.map(lambda leaf: jax.device_put(leaf, leaf.sharding, may_alias=False), tree)


def own_share_is_finite(tree: Any) -> bool:
    """Of the parts of these arrays that are on this process's devices."""
    shards = (shard for leaf in jax.tree.leaves(tree) for shard in leaf.addressable_shards)
    return all(np.isfinite(shard.data).all() for shard in shards if shard.replica_id == 0)


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` for an outermost function, with this platform's best compiler settings.

    An accelerator multiplies in full float32, as a CPU does, unless JAX is configured otherwise.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def jitted_for(mesh: Mesh) -> Any:
            on_cpu = jax.default_backend() == "cpu"

            @functools.wraps(function)
            def traced(*arguments: Any) -> Any:
                chosen = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
                with jax.default_matmul_precision(chosen or (None if on_cpu else "highest")):
                    return function(*arguments)

            tuning = {"xla_cpu_prefer_vector_width": 512} if on_cpu else None
            return jax.jit(traced, compiler_options=tuning, **options)

        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            jitted = jitted_for(device_mesh())
            if jax.process_count() > 1 and jax.default_backend() == "cpu":
                _start_together(jitted, arguments)
            return jitted(*arguments)

        call.jitted = lambda: jitted_for(device_mesh())  # type: ignore[attr-defined]
        return call

    return decorate


def _start_together(jitted: Any, arguments: tuple[Any, ...]) -> None:
    """In jax 0.10, a CPU reduce-scatter waits only 30 s for a process that is still compiling."""
    if device_mesh().is_multi_process:
        jitted.lower(*arguments).compile()
        hosts.wait()


@functools.cache
def _mesh_of(devices: tuple[Any, ...] | None) -> Mesh:
    return Mesh(np.array(devices or jax.devices()), (AXIS,), axis_types=(AxisType.Auto,))


@compiled()
def _gathered(array: jax.Array) -> jax.Array:
    return split(array, None)


def _on_one_device(tree: Any) -> Any:
    if any(isinstance(a, jax.core.Tracer | jax.ShapeDtypeStruct) for a in jax.tree.leaves(tree)):
        return tree
    return jax.device_put(tree, sharding(None))


def _lay_out(leaf: Any, axis: int | None) -> Any:
    shape, devices = np.shape(leaf), device_mesh().size
    if axis is not None and (len(shape) <= axis or shape[axis] < devices):
        axis = None
    widths = [(0, -length % devices if i == axis else 0) for i, length in enumerate(shape)]
    padded = tuple(length + after for length, (_, after) in zip(shape, widths, strict=True))
    if isinstance(leaf, jax.ShapeDtypeStruct):
        placed: Any = jax.ShapeDtypeStruct(padded, leaf.dtype, sharding=sharding(axis))
    elif isinstance(leaf, jax.core.Tracer):
        placed = split(leaf if padded == shape else jnp.pad(leaf, widths), axis)
    else:
        array = np.asarray(leaf) if padded == shape else np.pad(leaf, widths)
        placed = jax.make_array_from_callback(padded, sharding(axis), array.__getitem__)
    return placed if axis is None or padded == shape else Padded(placed, axis, shape[axis])
