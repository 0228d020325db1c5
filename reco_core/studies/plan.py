"""Which runs a study makes. Every name and setting is checked here, before any data are read."""

import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from absl import flags

from reco_core.errors import UserError
from reco_core.models.base import Model
from reco_core.run import Recipe
from reco_core.settings import Config
from reco_core.task import Task

Values = Mapping[str, Any]
Sweep = str | Mapping[str, Iterable[Any]] | None

_PARSERS: dict[type, Any] = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
}


class Trial(NamedTuple):
    config: Config
    settings: Values
    """Those that differ from the model's defaults."""
    swept: Values
    """This trial's point in the sweep."""


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of the results."""

    label: str
    model: str
    trials: list[Trial]


def plan(
    task: Task, models: Sequence[str], shared: Values, sweep: Sweep, earlier: Recipe | None = None
) -> list[Entry]:
    """Shared and swept settings go to each model that has them and has not fixed them.

    The `earlier` run's model takes from it the settings that are not about the optimiser.
    """
    grid = _grid(sweep)
    for name in sorted(grid.keys() & shared.keys()):
        raise UserError(f"--{name} is both set and swept; remove one of the two")
    specs = [_spec(text) for text in models]
    names = [name for name, _ in specs]
    free = [_free(task, name) - own.keys() for name, own in specs]
    _require_takers(task, names, [*shared, *grid], set().union(*free))
    entries: list[Entry] = []
    for (name, own), takes in zip(specs, free, strict=True):
        kind = task.models.config_type(name)
        own = {key: _typed(kind, key, text) for key, text in own.items()}
        label = ":".join([name, *pairs(own)]) if names.count(name) > 1 else name
        if any(entry.label == label for entry in entries):
            raise UserError(f"--models names {label} twice; remove one")
        fixed = {key: value for key, value in shared.items() if key in takes} | own
        if earlier and earlier.model == name:
            sizing = kind.fields().keys() - Config.fields().keys()
            fixed = {key: getattr(earlier.config, key) for key in sizing} | fixed
        axes = {key: [_typed(kind, key, v) for v in grid[key]] for key in grid if key in takes}
        entries.append(Entry(label, name, _trials(task, name, fixed, axes)))
    return entries


def pairs(settings: Values) -> list[str]:
    """Settings as they are typed.

    >>> pairs({"dim": 20, "foods": False})
    ['dim=20', 'foods=false']
    """
    return [f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in settings.items()]


def _trials(task: Task, name: str, fixed: Values, axes: Mapping[str, list[Any]]) -> list[Trial]:
    """The distinct points of the grid. Training's settings are nothing to a model that counts."""
    usual, trials = task.models.config(name, {}), {}
    counts = task.models.model(name).stages is Model.stages
    idle = {key: getattr(usual, key) for key in Config.fields()} if counts else {}
    for point in itertools.product(*axes.values()):
        config = task.models.config(name, {**fixed, **dict(zip(axes, point, strict=True))})
        config = config.replace(**idle)
        swept = {key: getattr(config, key) for key in axes if key not in idle}
        trials[config] = Trial(config, _changes(config, usual), swept)
    return list(trials.values())


def _changes(config: Config, usual: Config) -> dict[str, Any]:
    return {k: v for k, v in sorted(config.as_dict().items()) if v != getattr(usual, k)}


def _free(task: Task, name: str) -> set[str]:
    """The model's settings, but for those that make it the ablation that it is."""
    kind = task.models.config_type(name)
    return kind.fields().keys() - _changes(task.models.config(name, {}), kind()).keys()


def _require_takers(task: Task, models: list[str], settings: list[str], free: set[str]) -> None:
    for setting in settings:
        if setting in free:
            continue
        if any(setting in task.models.config_type(name).fields() for name in models):
            raise UserError(f"--{setting} is fixed by every model that has it; remove it")
        near = difflib.get_close_matches(setting, free, n=1)
        fix = f"did you mean {near[0]}?" if near else "remove it"
        raise UserError(f"--{setting} is not a setting of {' or '.join(models)}; {fix}")


def _spec(text: str) -> tuple[str, dict[str, str]]:
    name, *settings = text.split(":")
    return name.strip(), _assignments(settings, f"--models={text}", "model:setting=value")


def _grid(sweep: Sweep) -> dict[str, list[Any]]:
    axes = sweep or {}
    if isinstance(axes, str):
        parts = [part for part in axes.split(";") if part.strip()]
        axes = _assignments(parts, f"--sweep={sweep}", "'layers=1,2,3' or 'dim=20,50;layers=1,2'")
    grid = {}
    for name, values in axes.items():
        if isinstance(values, str):
            values = [value.strip() for value in values.split(",") if value.strip()]
        grid[name] = list(values) if isinstance(values, Iterable) else []
        if not grid[name]:
            raise UserError(f"--sweep has no list of values for {name}; give one")
    return grid


def _assignments(parts: Iterable[str], where: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in parts:
        name, _, value = (text.strip() for text in part.partition("="))
        if not name or not value or "=" in value:
            raise UserError(f"{where} cannot be read at {part!r}; write {form}")
        if name in found:
            raise UserError(f"{where} gives {name} twice; remove one")
        found[name] = value
    return found


def _typed(kind: type[Config], name: str, value: Any) -> Any:
    """Text as its flag would read it. What cannot be read is left for the config to refuse."""
    parser = _PARSERS.get(kind.types(name)[0]) if name in kind.fields() else None
    try:
        return parser.parse(value) if parser and isinstance(value, str) else value
    except ValueError:
        return value
