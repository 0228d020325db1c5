"""A data set and a model's weights as flat maps of plain arrays, which need no pickle."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from reco_core.data.dataset import Dataset
from reco_core.data.orders import ENTITIES, Orders
from reco_core.data.vocabulary import Vocabulary
from reco_core.models.weights import Weights
from reco_core.settings import ReadOptions

Flat = Mapping[str, np.ndarray]

_COLUMNS = ("user", "store", "time", "starts", "item")
_GIVEN_SPLIT = ("user_part", "negatives")


def dataset_arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    log = dataset.orders
    arrays = {name: getattr(log, name) for name in _COLUMNS} | {"clock": _encoded(log.clock)}
    for entity in ENTITIES:
        vocabulary = log.vocabulary(entity)
        names = None if vocabulary.names is None else vocabulary.names.tolist()
        arrays[f"{entity}_ids"] = _encoded([vocabulary.ids.tolist(), names])
    given = {name: getattr(dataset, name) for name in _GIVEN_SPLIT}
    return arrays | {name: array for name, array in given.items() if array is not None}


def dataset_record(dataset: Dataset) -> dict[str, Any]:
    """The rest of a data set, as JSON."""
    return {
        "source": dataset.source,
        "simulated": dataset.simulated,
        "options": dataset.options.as_dict(),
        "notes": list(dataset.notes),
    }


def dataset_from(arrays: Flat, record: Mapping[str, Any]) -> Dataset:
    users, stores, items = (_vocabulary(*_decoded(arrays[f"{e}_ids"])) for e in ENTITIES)
    columns = {name: arrays[name] for name in _COLUMNS}
    return Dataset(
        Orders(users, stores, items, clock=_decoded(arrays["clock"]), **columns),
        source=record["source"],
        simulated=record["simulated"],
        options=ReadOptions(**record["options"]),
        notes=tuple(record["notes"]),
        **{name: arrays.get(name) for name in _GIVEN_SPLIT},
    )


def weights_arrays(weights: Weights, log: Orders) -> dict[str, np.ndarray]:
    """The trained ids are stored as their rows in the whole log."""
    rows = {entity: log.vocabulary(entity).rows_of(v) for entity, v in weights.vocabularies.items()}
    return traverse_util.flatten_dict({"variables": weights.variables, "rows": rows}, sep="/")


def weights_from(arrays: Flat, log: Orders) -> Weights:
    tree = traverse_util.unflatten_dict(dict(arrays), sep="/")
    vocabularies = {e: log.vocabulary(e).compact(tree["rows"][e])[0] for e in ENTITIES}
    return Weights(tree.get("variables", {}), vocabularies)


def fingerprint(arrays: Flat) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _vocabulary(ids: list[str], names: list[str] | None) -> Vocabulary:
    return Vocabulary(np.array(ids, object), None if names is None else np.array(names, object))


def _encoded(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def _decoded(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
