"""Models by name. Listing them imports none."""

import pkgutil
import typing
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reco_core.errors import UserError
from reco_core.settings import Config

if TYPE_CHECKING:
    from reco_core.models.base import Model


class Registry:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[str | type[Model], dict[str, Any]]] = {}

    def add(self, name: str, model: "str | type[Model]", **presets: Any) -> None:
        """Names a `Model` class, or "module:Class". With presets it names an ablation."""
        self._entries[name] = model, presets

    def names(self) -> list[str]:
        return list(self._entries)

    def model(self, name: str) -> "type[Model]":
        if name not in self._entries:
            raise UserError(
                f"there is no model {name!r}; choose one of {', '.join(self._entries)}, "
                "or give the file that adds it as --plugin"
            )
        model = self._entries[name][0]
        return pkgutil.resolve_name(model) if isinstance(model, str) else model

    def config_type(self, name: str) -> type[Config]:
        return typing.get_type_hints(self.model(name))["config"]

    def config(self, name: str, settings: Mapping[str, Any]) -> Config:
        """The model's checked settings: its defaults, then the name's presets, then `settings`."""
        kind = self.config_type(name)
        return kind.build({**self._entries[name][1], **settings}, owner=f"--model={name}")
