"""The one sparse product: a graph, as padded segment-sum index arrays, times a table.

Its definition is `segment_product`: a gather, then `jraph.segment_sum`. That spends most of its
time in the scatter, so `propagate` first adds each row's neighbours in unrolled groups, and
scatters only one sum for each group that did not fit beside its row.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import jraph
import numpy as np
import scipy.sparse
from jax.sharding import PartitionSpec

from reco_core.data import ragged
from reco_core.ops import mesh

_HEAD_WIDTHS = (0, 1, 2, 3, 4, 6, 8, 12, 16)
_TAIL_WIDTHS = (4, 8, 16)
_SCATTER_COST = 8
"""Writing a group's sum and scattering it costs about as much as gathering this many rows."""


class Neighbours(NamedTuple):
    """A sparse matrix's rows, in blocks of equal shape. Padding has weight 0 and column 0."""

    head_columns: jax.Array
    """int32 [blocks, head width, rows]: each row's first neighbours."""
    head_weights: jax.Array
    tail_columns: jax.Array
    """int32 [blocks, tail width, groups]: the other neighbours, in groups of one row's."""
    tail_weights: jax.Array
    tail_rows: jax.Array
    """int32 [blocks, groups], ascending: the segment that each group is added to."""

    @property
    def device_axis(self) -> int:
        """The axis of the blocks, which follows that of `SparseMatrix.stack`."""
        return self.tail_rows.ndim - 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseMatrix:
    """A weighted graph, laid out for products with it and with its transpose.

    Its longer side is cut into a block for each device, so that a device holds only its own
    nodes' edges, and only tables of the shorter side travel.
    """

    forward: Neighbours
    backward: Neighbours
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    tall: bool = dataclasses.field(metadata={"static": True})
    """Whether the blocks cut the rows rather than the columns."""

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Lays out a SciPy matrix on the host. Repeated edges are stored once, with their sum."""
        return jax.tree.map(lambda array: array[0], cls.stack([matrix]))

    @classmethod
    def stack(cls, matrices: Sequence[Any]) -> Self:
        """Matrices of one shape with a new first axis. Pick one with `tree.map` under `jit`."""
        rows, columns = tuple(map(int, matrices[0].shape))
        tall, devices = rows >= columns, mesh.device_mesh().size
        blocks = [
            block for one in matrices for block in _row_blocks(one if tall else one.T, devices)
        ]
        sides = _lay_out(blocks), _lay_out([block.T.tocsr() for block in blocks])
        sides = jax.tree.map(lambda a: a.reshape(len(matrices), devices, *a.shape[1:]), sides)
        forward, backward = sides if tall else sides[::-1]
        return cls(forward, backward, (rows, columns), tall)

    @property
    def T(self) -> "SparseMatrix":
        return SparseMatrix(self.backward, self.forward, self.shape[::-1], not self.tall)

    def to_graphs_tuple(self) -> jraph.GraphsTuple:
        """A bipartite graph on the host, with the weights as edge features.

        Its nodes are the rows, which receive, and then the columns, which send.
        """
        blocks = jax.tree.map(np.asarray, self.forward)
        block = np.arange(len(blocks.tail_rows))[:, None, None]
        long_side = self.forward if self.tall else self.backward
        offset = block * long_side.head_columns.shape[2]
        parts = []
        for rows, columns, weights in (
            (np.arange(blocks.head_columns.shape[2]), blocks.head_columns, blocks.head_weights),
            (blocks.tail_rows[:, None], blocks.tail_columns, blocks.tail_weights),
        ):
            ends = (rows + offset, columns) if self.tall else (rows, columns + offset)
            parts.append([a[weights != 0] for a in np.broadcast_arrays(*ends, weights)])
        receivers, senders, edges = map(np.concatenate, zip(*parts, strict=True))
        return jraph.GraphsTuple(
            nodes=None,
            edges=edges,
            receivers=receivers.astype(np.int32),
            senders=(senders + self.shape[0]).astype(np.int32),
            globals=None,
            n_node=np.array([sum(self.shape)]),
            n_edge=np.array([len(edges)]),
        )


def segment_product(
    rows: jax.Array, columns: jax.Array, weights: jax.Array, table: jax.Array, *, size: int
) -> jax.Array:
    """The plain product of a list of E edges with float [columns, d]. Returns [size, d]."""
    chex.assert_equal_shape([rows, columns, weights])
    return jraph.segment_sum(table[columns] * weights[:, None], rows, size)


@jax.custom_vjp
def propagate(matrix: SparseMatrix, table: jax.Array) -> jax.Array:
    """`matrix @ table`: float [columns, ...] to [rows, ...]. Only the table has a gradient.

    >>> graph = SparseMatrix.of(scipy.sparse.csr_array([[0.5, 0.5], [0.0, 2.0], [0.0, 0.0]]))
    >>> propagate(graph, jnp.array([[2.0], [4.0]])).tolist()
    [[3.0], [8.0], [0.0]]
    """
    rows, columns = matrix.shape
    chex.assert_axis_dimension(table, 0, columns)
    if 0 in matrix.shape:
        return jnp.zeros((rows, *table.shape[1:]), table.dtype)
    flat, devices = table.reshape(columns, -1), len(matrix.forward.tail_rows)
    product = _block_product
    if devices > 1:
        cut, whole = PartitionSpec(mesh.AXIS), PartitionSpec()
        if not matrix.tall:
            flat = jnp.pad(flat, [(0, -columns % devices), (0, 0)])
        product = jax.shard_map(
            _block_product if matrix.tall else _summed_block_product,
            mesh=mesh.device_mesh(),
            in_specs=(cut, whole if matrix.tall else cut),
            out_specs=cut,
            check_vma=False,
        )
    return product(matrix.forward, flat)[:rows].reshape(rows, *table.shape[1:])


propagate.defvjp(
    lambda matrix, table: (propagate(matrix, table), matrix),
    lambda matrix, cotangent: (None, propagate(matrix.T, cotangent)),
)


def mean_rows(matrix: Any) -> scipy.sparse.csr_array:
    """Scales each row of a SciPy matrix to sum to 1, so that its product averages neighbours."""
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
    matrix.eliminate_zeros()
    matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return matrix


def take_rows(table: jax.Array, rows: jax.Array) -> jax.Array:
    """`table[rows]` for rows known to be in range, without the checks."""
    return jnp.asarray(table).at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def look_up(table: jax.Array, rows: jax.Array) -> jax.Array:
    """`take_rows` from a table that is split over devices. Only the rows that are read travel."""
    return mesh.split(mesh.split(take_rows(mesh.split(table), mesh.split(rows, None)), None))


def apart(function: Callable[..., Any], *operands: Any, indices: jax.Array) -> Any:
    """`function(*operands)`, with the operands computed in full first. Not for differentiation.

    XLA otherwise fuses the making of a table into each gather from it, and makes a row again
    every time it is read. On CPU it drops barriers before it fuses, so there the function is a
    branch, on a condition that it cannot foresee but that always holds: `indices` are not negative.
    """
    if not indices.size:
        return function(*operands)
    function = jax.jit(function)  # Traced once for its three uses.

    def zeros(*operands: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, function.eval_shape(*operands))

    return jax.lax.platform_dependent(
        *operands,
        cpu=lambda *operands: jax.lax.cond(indices.ravel()[0] >= 0, function, zeros, *operands),
        default=lambda *operands: function(*jax.lax.optimization_barrier(operands)),
    )


def weighted_rows(table: jax.Array, columns: jax.Array, weights: jax.Array) -> jax.Array:
    """Sums over the first axis of [W, ...] columns and weights, in one fused pass."""
    terms = (take_rows(table, columns[j]) * weights[j][..., None] for j in range(len(columns)))
    return functools.reduce(operator.add, terms)


def _block_product(blocks: Neighbours, table: jax.Array) -> jax.Array:
    block = jax.tree.map(lambda array: jnp.asarray(array)[0], blocks)
    indices = block.head_columns if block.head_columns.size else block.tail_columns
    return apart(_neighbour_sums, block, table, indices=indices)


def _neighbour_sums(block: Neighbours, table: jax.Array) -> jax.Array:
    width, rows = block.head_columns.shape
    if width:
        out = weighted_rows(table, block.head_columns, block.head_weights)
    else:
        out = jnp.zeros((rows, table.shape[1]), table.dtype)
    if not len(block.tail_rows):
        return out
    return out.at[block.tail_rows].add(
        weighted_rows(table, block.tail_columns, block.tail_weights),
        indices_are_sorted=True,
        mode="promise_in_bounds",
        wrap_negative_indices=False,
    )


def _summed_block_product(blocks: Neighbours, table: jax.Array) -> jax.Array:
    part = _block_product(blocks, table)
    part = jnp.pad(part, [(0, -len(part) % jax.lax.axis_size(mesh.AXIS)), (0, 0)])
    return jax.lax.psum_scatter(part, mesh.AXIS, tiled=True)


def _row_blocks(matrix: Any, count: int) -> list[scipy.sparse.csr_array]:
    matrix = scipy.sparse.csr_array(matrix, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    size = -(-matrix.shape[0] // count)
    matrix.resize((size * count, matrix.shape[1]))
    return [matrix] if count == 1 else [matrix[i * size : (i + 1) * size] for i in range(count)]


def _lay_out(blocks: Sequence[scipy.sparse.csr_array]) -> Neighbours:
    degrees = np.stack([np.diff(block.indptr) for block in blocks])
    head, tail = _cheapest_widths(degrees)
    counts = _groups(degrees, head, tail)
    rows, groups = degrees.shape[1], int(counts.sum(axis=1).max())
    head_shape, tail_shape = (len(blocks), head, rows), (len(blocks), tail, groups)
    out: Any = Neighbours(
        *(_zeros(shape, kind) for shape in (head_shape, tail_shape) for kind in ("i4", "f4")),
        _zeros((len(blocks), groups), "i4"),  # type: ignore[call-arg]
    )
    out.tail_rows[:] = rows - 1
    for i, block in enumerate(blocks):
        owner = np.repeat(np.arange(rows), counts[i])
        out.tail_rows[i, : len(owner)] = owner
        first = block.indptr[owner] + head + tail * ragged.places(owner)
        parts = (
            (out.head_columns[i], out.head_weights[i], block.indptr[:-1], block.indptr[1:]),
            (out.tail_columns[i], out.tail_weights[i], first, block.indptr[owner + 1]),
        )
        for columns, weights, start, end in parts:
            for lane in range(len(columns)):
                filled = np.flatnonzero(start + lane < end)
                edges = start[filled] + lane
                columns[lane, filled], weights[lane, filled] = (
                    block.indices[edges],
                    block.data[edges],
                )
    return out


def _zeros(shape: tuple[int, ...], kind: str) -> Any:
    """Four-byte zeros on a 64-byte boundary, which a CPU device then uses in place."""
    room = np.zeros(4 * math.prod(shape) + 64, dtype=np.uint8)
    return np.ndarray(shape, kind, room, offset=-room.ctypes.data % 64)


def _groups(degrees: np.ndarray, head: int, tail: int) -> np.ndarray:
    return -(-np.maximum(degrees - head, 0) // tail)


def _cheapest_widths(degrees: np.ndarray) -> tuple[int, int]:
    """The widths with the least work, so that one busy node never sets the others' padding."""
    rows_of_degree = np.bincount(degrees.ravel())

    def cost(widths: tuple[int, int]) -> int:
        groups = _groups(np.arange(len(rows_of_degree)), *widths) @ rows_of_degree
        return degrees.size * widths[0] + groups * (widths[1] + _SCATTER_COST)

    return min(((head, tail) for head in _HEAD_WIDTHS for tail in _TAIL_WIDTHS), key=cost)
