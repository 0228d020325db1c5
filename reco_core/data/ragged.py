"""Lists of lists on the host, held as one flat array and where each list starts."""

import numpy as np


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """int64 [N + 1]: where each of N lists starts, then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def spans(first: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins the ranges first[i]..end[i]. Returns each position's i, and the positions.

    >>> owner, position = spans(np.array([5, 0, 2]), np.array([7, 0, 3]))
    >>> owner.tolist(), position.tolist()
    ([0, 0, 2], [5, 6, 2])
    """
    lengths = end - first
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return owner, np.arange(len(owner)) + (end - np.cumsum(lengths))[owner]


def members(starts: np.ndarray, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`spans` of the chosen lists."""
    return spans(starts[lists], starts[lists + 1])


def places(owner: np.ndarray) -> np.ndarray:
    """Each element's place, from 0, within its run of a sorted array.

    >>> places(np.array([3, 3, 3, 8, 9, 9])).tolist()
    [0, 1, 2, 0, 0, 1]
    """
    position = np.arange(len(owner))
    return position - np.maximum.accumulate(np.where(run_starts(owner), position, 0))


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """bool [N]: True on the first row, and wherever any column differs from the row before."""
    first = np.ones(len(columns[0]), dtype=bool)
    first[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return first


def table(owner: np.ndarray, values: np.ndarray, shape: tuple[int, int], fill: float) -> np.ndarray:
    """Lays values out with a row for each (sorted) owner; rows are padded or cut to the width.

    >>> table(np.array([0, 0, 0, 2]), np.array([4, 5, 6, 7]), (3, 2), -1).tolist()
    [[4, 5], [-1, -1], [7, -1]]
    """
    place = places(owner)
    fits = place < shape[1]
    out = np.full((*shape, *values.shape[1:]), fill, dtype=values.dtype)
    out[owner[fits], place[fits]] = values[fits]
    return out
