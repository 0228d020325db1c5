"""Names that a package offers without importing JAX until they are used."""

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(**modules: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, given the module that defines each name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(importlib.import_module(modules[name]), name)

    return find
