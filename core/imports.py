"""A user's code, by its reference: `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from .errors import RefusedError


def file_of(reference: str) -> Path | None:
    """None unless the reference names a Python file."""
    source = reference.rpartition(":")[0] or reference
    return Path(source).expanduser() if source.lower().endswith(".py") else None


def with_file(reference: str, path: Path) -> str:
    return f"{path}:{reference.rpartition(':')[2]}" if ":" in reference else str(path)


def module_of(reference: str) -> ModuleType:
    if (path := file_of(reference)) is None:
        return importlib.import_module(reference.rpartition(":")[0])
    if not path.is_file():
        raise RefusedError(f"cannot read {path}: there is no such file")
    return _import_file(path.resolve())


def import_root(path: Path) -> Path:
    """The folder that holds the file, or else the package that it is part of."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


@cache
def _import_file(path: Path) -> ModuleType:
    """It can import its neighbours, as a script can. In a package, relative imports work too."""
    root = import_root(path)
    sys.path[:0] = dict.fromkeys([str(root), str(path.parent)])
    if root != path.parent:
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
    name = path.stem
    if known := sys.modules.get(name):
        if Path(getattr(known, "__file__", None) or "").resolve() == path:
            return known
        name += "_" + hashlib.sha256(bytes(path)).hexdigest()[:8]
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
