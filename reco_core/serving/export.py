"""A folder that serves a model without this library: id tables, embeddings and a JAX program."""

import collections
import contextlib
import io
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from etils import epath

from reco_core import hosts
from reco_core.data import periods
from reco_core.data.orders import ENTITIES, Entity
from reco_core.data.vocabulary import Vocabulary
from reco_core.errors import UserError
from reco_core.models.base import Arrays
from reco_core.ops import mesh
from reco_core.serving.scorer import Scorer
from reco_core.serving.shelf import Shelf
from reco_core.storage import files

PLATFORMS = ("cpu", "cuda", "tpu")
MANIFEST, SCORER = "export.json", "scorer.jaxexport"
_NAMES = (SCORER, *(f"{e}_{kind}.parquet" for e in ENTITIES for kind in ("rows", "embeddings")))
_MOST_BYTES = 2**31 - 2**26
"""The serialised program is a flatbuffer, which holds 2 GiB."""
_BLOCK = 8
"""Users whose inputs share their padding."""
_DEAR_FLOPS = 2_000
"""Where one score costs more, scoring a whole block for one query is too wasteful."""


def export(shelf: Shelf, output: files.PathLike) -> None:
    """Replaces an earlier export in the folder, and leaves its other files alone."""
    folder = files.located(output)
    if mesh.device_mesh().size > 1:
        shelf = Shelf(shelf.run, shelf.crowd, shelf.log)
    with mesh.only(jax.local_devices()[:1]):
        contents = _tables(shelf) | {SCORER: _program(shelf.scorer)}
    contents[MANIFEST] = _manifest(shelf, sorted(contents))
    hosts.on_leader(lambda: _replace(folder, contents))


def _replace(folder: epath.Path, contents: Mapping[str, bytes]) -> None:
    earlier = _earlier_files(folder)
    for name in sorted(contents.keys() - earlier - {MANIFEST}):
        if (folder / name).exists():
            raise _in_the_way(folder / name)
    _write(folder, contents)
    with files.writing(folder):
        for name in earlier - contents.keys():
            (folder / name).unlink(missing_ok=True)


def _earlier_files(folder: epath.Path) -> set[str]:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--output={folder} is a file; give a folder")
    if not (folder / MANIFEST).exists():
        return set()
    try:
        return set(json.loads((folder / MANIFEST).read_text())["exported"]) & set(_NAMES)
    except (OSError, LookupError, TypeError, ValueError):
        raise _in_the_way(folder / MANIFEST) from None


def _in_the_way(path: epath.Path) -> UserError:
    return UserError(f"{path} is not from an export; move it, or choose another --output")


def _write(folder: epath.Path, contents: Mapping[str, bytes]) -> None:
    """No file takes its place until all are written. The manifest, which claims them, is first."""
    made = not folder.exists()
    try:
        with files.writing(folder), contextlib.ExitStack() as stack:
            for name, content in contents.items():
                stream = stack.enter_context(files.replacing(folder / name))
                stream.write(content)
                stream.flush()
    except BaseException:
        if made:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def _manifest(shelf: Shelf, names: list[str]) -> bytes:
    recipe, timed = shelf.run.recipe, shelf.catalogue == "store"
    arguments = ["int32 [B]: rows of user_rows.parquet"]
    arguments += ["int32 [B]: local wall-clock minutes since 1970-01-01 00:00"] * timed
    record = {
        "model": recipe.model,
        "source": recipe.dataset.source,
        "simulated": recipe.dataset.simulated,
        "exported": names,
        "scorer": {
            "load": f"jax.export.deserialize(bytearray(open('{SCORER}', 'rb').read())).call",
            "arguments": arguments,
            "result": f"float32 [B, rows of {shelf.catalogue}_rows.parquet]; NaN for no such user",
            "platforms": PLATFORMS,
            "jax": jax.__version__,
        },
    }
    return (json.dumps(record, indent=2) + "\n").encode()


def _tables(shelf: Shelf) -> dict[str, bytes]:
    tables = {}
    for entity in ("user", shelf.catalogue):
        vocabulary = shelf.log.vocabulary(entity)
        rows = np.arange(len(vocabulary), dtype=np.int32)
        tables[f"{entity}_rows.parquet"] = _parquet(entity, vocabulary, row=rows)
    for entity, table in shelf.embeddings.items():
        flat = pa.array(table.astype(np.float32).ravel())
        vectors = pa.FixedSizeListArray.from_arrays(flat, table.shape[1])
        vocabulary = shelf.log.vocabulary(entity)
        tables[f"{entity}_embeddings.parquet"] = _parquet(entity, vocabulary, embedding=vectors)
    return tables


def _parquet(entity: Entity, vocabulary: Vocabulary, **columns: Any) -> bytes:
    if vocabulary.names is not None:
        columns["name"] = pa.array(vocabulary.labels, pa.string())
    stream = io.BytesIO()
    pq.write_table(pa.table({entity: pa.array(vocabulary.ids, pa.string()), **columns}), stream)
    return stream.getvalue()


class _Blocks(NamedTuple):
    """Every user's inputs, made for small blocks of users and stacked by shape."""

    stacks: list[Arrays]
    sizes: list[int]
    """How many users the blocks of each stack hold."""
    address: np.ndarray
    """int32 [users, 3]: each user's stack, block in it, and row in that."""

    @classmethod
    def of(cls, scorer: Scorer) -> "_Blocks":
        model, users = scorer.model, np.arange(len(scorer.history.users), dtype=np.int32)
        by_shape: dict[Any, list[Any]] = collections.defaultdict(list)
        for block, padded in scorer.batches(users, 1 if model.pair_flops > _DEAR_FLOPS else _BLOCK):
            inputs = model.inputs(scorer.index, scorer.history, users[padded])
            leaves, structure = jax.tree.flatten(inputs)
            by_shape[len(padded), structure, *map(np.shape, leaves)].append((block, inputs))
        address, stacks = np.zeros((len(users), 3), dtype=np.int32), []
        for stack, members in enumerate(by_shape.values()):
            blocks, inputs = zip(*members, strict=True)
            stacks.append(jax.tree.map(lambda *leaves: np.stack(leaves), *inputs))
            for number, block in enumerate(blocks):
                address[block, :2], address[block, 2] = (stack, number), np.arange(len(block))
        return cls(stacks, [key[0] for key in by_shape], address)


def _program(scorer: Scorer) -> bytes:
    """The weights and all users' inputs are its constants. Each query scores its user's block."""
    model, blocks = scorer.model, _Blocks.of(scorer)
    constants = *mesh.fetch((scorer.variables, scorer.encoded)), blocks.stacks, blocks.address
    _check_size(constants)

    def stores(users: jax.Array, minutes: jax.Array) -> jax.Array:
        variables, encoded, stacks, address = jax.tree.map(jnp.asarray, constants)

        def branch(stack: Arrays, size: int) -> Callable[..., jax.Array]:
            def score(block: jax.Array, row: jax.Array, minute: jax.Array) -> Any:
                inputs = jax.tree.map(lambda stacked: stacked[block], stack)
                when = jnp.full(size, minute)
                return model.apply(variables, encoded, inputs, when, method="score")[row]

            return score

        def one(query: tuple[jax.Array, jax.Array]) -> jax.Array:
            stack, block, row = address[query[0]]
            return jax.lax.switch(stack, branches, block, row, query[1])

        branches = list(map(branch, stacks, blocks.sizes))
        known = (users >= 0) & (users < len(address))
        return jnp.where(known[:, None], jax.lax.map(one, (users, minutes)), jnp.nan)

    def baskets(users: jax.Array) -> jax.Array:
        return stores(users, jnp.full_like(users, periods.minutes(np.array(scorer.history.end))))

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("B"), np.int32)
    function, arguments = (
        (stores, [rows, rows]) if scorer.catalogue == "store" else (baskets, [rows])
    )
    with jax.default_matmul_precision("highest"):
        exported = jax.export.export(jax.jit(function), platforms=PLATFORMS)(*arguments)
    return bytes(exported.serialize())


def _check_size(constants: Arrays) -> None:
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(constants))
    if size > _MOST_BYTES:
        raise UserError(
            f"the scorer would hold {size / 2**30:.1f} GiB of weights and histories, and "
            "jax.export stores at most 2; train on fewer users, or serve with `recommend`"
        )
