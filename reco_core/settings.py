"""Typed, documented and bounded settings. Each field is a Python keyword and a flag."""

import dataclasses
import difflib
import functools
import math
import numbers
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from reco_core.errors import UserError


def setting(
    default: Any,
    doc: str,
    *,
    low: float | None = None,
    high: float | None = None,
    choices: Sequence[str] = (),
) -> Any:
    """A field of a `Settings` class. The bounds are inclusive."""
    return dataclasses.field(
        default=default, metadata={"doc": doc, "low": low, "high": high, "choices": choices}
    )


def default(owner: type["Settings"], name: str, value: Any) -> Any:
    """The field `name` of `owner`, with another default, for use in a subclass."""
    return dataclasses.field(default=value, metadata=owner.fields()[name].metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Fields of type bool, int, float or str, each perhaps `| None`, checked when built."""

    def __post_init__(self) -> None:
        for name in self.fields():
            object.__setattr__(self, name, self._checked(name, getattr(self, name)))

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    def types(cls, name: str) -> tuple[type, ...]:
        """The field's type, followed by `NoneType` if it may be left open."""
        hint = _hints(cls)[name]
        return typing.get_args(hint) or (hint,)

    @classmethod
    def take(cls, values: dict[str, Any]) -> Self:
        """Builds these settings from the keys that belong to them, which it removes."""
        return cls(**{name: values.pop(name) for name in cls.fields() if name in values})

    @classmethod
    def build(cls, values: Mapping[str, Any], *, owner: str) -> Self:
        """Builds these settings from `values`, all of which must belong to them."""
        for name in sorted(values.keys() - cls.fields().keys()):
            near = difflib.get_close_matches(name, cls.fields(), n=1)
            fix = f"did you mean --{near[0]}?" if near else "remove it"
            raise UserError(f"--{name} is not a setting of {owner}; {fix}")
        return cls(**values)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def fill(self, **values: Any) -> Self:
        """Sets those of the given fields that were left open (None)."""
        return self.replace(**{k: v for k, v in values.items() if getattr(self, k) is None})

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def _checked(self, name: str, value: Any) -> Any:
        kind, *optional = self.types(name)
        if value is None and optional:
            return None
        accepted, words = _KINDS[kind]
        if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
            raise UserError(f"--{name}={value!r} is not allowed; give {words}")
        rules = self.fields()[name].metadata
        if rules["choices"] and value not in rules["choices"]:
            fix = "choose one of " + ", ".join(rules["choices"])
        elif kind is float and not math.isfinite(value):
            fix = "give a finite number"
        elif rules["low"] is not None and value < rules["low"]:
            fix = f"give at least {rules['low']}"
        elif rules["high"] is not None and value > rules["high"]:
            fix = f"give at most {rules['high']}"
        else:
            return kind(value)
        raise UserError(f"--{name}={value} is not allowed; {fix}")


_KINDS: dict[type, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
}
_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Settings):
    """How to read an order log. What is left open is worked out from the file."""

    user_column: str | None = setting(None, "Column that holds the user.")
    store_column: str | None = setting(None, "Column that holds the store.")
    item_column: str | None = setting(None, "Column that holds the item, or a list of items.")
    time_column: str | None = setting(None, "Column that holds the time, or 'date,time' for two.")
    order_column: str | None = setting(None, "Column that holds the order number.")
    time_format: str | None = setting(None, "Format of the times, such as '%d/%m/%Y %H:%M'.")
    timezone: str | None = setting(None, "Local time zone, such as Asia/Shanghai.")
    encoding: str | None = setting(None, "Encoding of a text file that is not UTF-8.")
    item_separator: str | None = setting(None, "What separates items in a cell; empty for nothing.")
    exact_ids: str | None = setting(
        None, "Roles, such as 'user,item', in whose ids 7.0 is not 7 and NULL is not a blank."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(Settings):
    """The seed, the split, and how much of it is measured."""

    seed: int = setting(0, "Seed of every random choice.", low=0, high=2**31 - 1)
    valid_days: int | None = setting(
        None, "Days to validate on, before the test days. Default: by the log's length.", low=1
    )
    test_days: int | None = setting(
        None, "Last days to test on; 0 for none. Default: by the log's length.", low=0
    )
    ranked_targets: int | None = setting(
        None, "Most targets to rank the whole catalogue for. Default: by the model's cost.", low=1
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """What every model accepts. Subclasses add settings and change defaults with `default`."""

    epochs: int | None = setting(None, "Most passes that a stage makes.", low=1)
    steps_per_epoch: int | None = setting(None, "Cuts each pass short at this many steps.", low=1)
    batch_size: int | None = setting(None, "Examples in a step; for BPR, pairs.", low=1, high=2**20)
    learning_rate: float | None = setting(None, "AdamW's peak learning rate.", low=1e-12)
    weight_decay: float = setting(0.0, "AdamW's weight decay.", low=0)
    patience: int = setting(10, "Stop after this many epochs with no gain on validation.", low=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster(Settings):
    """How this process finds the others. By default there are none, and none is looked for."""

    distributed: bool = setting(
        False, "Joins the job's other processes, as found by JAX (Cloud TPU, GKE, Slurm, Open MPI)."
    )
    coordinator: str | None = setting(None, "Or name them: process 0's host:port.")
    num_processes: int | None = setting(None, "How many processes there are.", low=1)
    process_id: int | None = setting(None, "Which of them this is, from 0.", low=0)
    host_timeout: int = setting(60, "Seconds after which a silent process counts as dead.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        named = "coordinator", "num_processes", "process_id"
        missing = [f"--{name}" for name in named if getattr(self, name) is None]
        if not self.distributed and 0 < len(missing) < len(named):
            raise UserError(f"several processes need {' and '.join(missing)} too; add that")
        if self.coordinator is not None and not re.fullmatch(r".+:\d{1,5}", self.coordinator):
            raise UserError(f"--coordinator={self.coordinator} has no port; write it as host:port")
        if self.num_processes and (self.process_id or 0) >= self.num_processes:
            raise UserError(
                f"--process_id={self.process_id} is not allowed; count from 0 to "
                f"{self.num_processes - 1}"
            )

    @property
    def requested(self) -> bool:
        return self.distributed or self.coordinator is not None
