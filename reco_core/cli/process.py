"""Settings of the whole process. The commands own theirs; importing the library changes none."""

import os
import runpy
from pathlib import Path

import platformdirs

from reco_core.errors import UserError


def prepare() -> None:
    """Keeps compiled programs between commands, unless the user has chosen otherwise."""
    cache = platformdirs.user_cache_path("dpvp-gloie-jax") / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def load_plugin(path: str) -> None:
    if not Path(path).is_file():
        raise UserError(f"--plugin={path}: no such file; check the path")
    runpy.run_path(path, run_name=Path(path).stem)
