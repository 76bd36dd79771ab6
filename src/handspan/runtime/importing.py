"""Finds the object that `file.py:name` or `module:name` refers to."""

import importlib
import importlib.util
import sys
import traceback
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from handspan.runtime.secrets import redact
from handspan.types.errors import ConfigError


def import_object(reference: str, base: Path = Path()) -> Any:
    """A file is relative to `base`. Its folder joins the import path, as when Python runs a script."""
    source, _, name = reference.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise ConfigError(f"{reference!r} names no object. Write file.py:name or module:name.")
    is_file = source.lower().endswith(".py")
    path = (base / source.replace("\\", "/")).resolve()
    if is_file and not path.is_file():
        raise ConfigError(f"There is no file {path}. Check the path in {reference!r}.")
    folder = str(path.parent if is_file else base.resolve())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = _import_file(path) if is_file else importlib.import_module(source)
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(folder)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ConfigError(
            redact(f"Importing {source} failed{place}: {type(error).__name__}: {error}")
        ) from error
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise ConfigError(f"{source} has no {name!r}. Check the name after the colon.") from None


def _import_file(path: Path) -> ModuleType:
    # Several projects have an agent.py, so a name that is taken gets the path added.
    for name in (path.stem, f"{path.stem}_{abs(hash(path)):x}"):
        loaded = sys.modules.get(name)
        if loaded is not None and getattr(loaded, "__file__", None) == str(path):
            return loaded
        if loaded is None and name not in sys.stdlib_module_names:
            break
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
