"""A user's code, by its reference: `file.py:Name` or `module:Name`."""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import RefusedError
from .lending import LENT, NO_IMPORT_PATH, attribute

_imported: dict[Path, tuple[ModuleType, bytes]] = {}  # with the source that it had then


def file_of(reference: str) -> Path | None:
    """None unless the reference names a Python file."""
    source = reference.rpartition(":")[0] or reference
    return Path(source).expanduser() if source.lower().endswith(".py") else None


def with_file(reference: str, path: Path) -> str:
    return f"{path}:{reference.rpartition(':')[2]}" if ":" in reference else str(path)


def find(reference: str) -> Any:
    """None if it names no object, as a Gymnasium id does not. Its module is imported anyway."""
    if reference in LENT:
        return LENT[reference]
    source, colon, name = reference.rpartition(":")
    if source == NO_IMPORT_PATH:
        raise RefusedError(
            f"{name} was defined in a script or a notebook, so it cannot be imported. In Python, "
            f"pass it to rollick.resume or rollick.load. Or move it to a file, and put "
            f"file.py:{name} in place of {reference} in the run's config.yaml"
        )
    if not colon:
        if file_of(reference):
            raise RefusedError(f"say what to take from that file: {reference}:ClassOrFactory")
        return None
    module = _import_file(path) if (path := file_of(reference)) else importlib.import_module(source)
    return attribute(module, name)


def load(reference: str) -> Any:
    if not callable(found := find(reference)):
        raise RefusedError(f"{reference} is no class or function, as file.py:Name or module:Name")
    return found


def forget_edited_files() -> None:
    """Have the next use of each edited `file.py` import it again, as a new command would."""
    for path, (module, source) in list(_imported.items()):
        if path.is_file() and path.read_bytes() != source:
            del _imported[path]
            sys.modules.pop(module.__name__, None)


def import_root(path: Path) -> Path:
    """The folder that holds the file, or else the package that it is part of."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise RefusedError(f"cannot read {path}: there is no such file")
    if (path := path.resolve()) not in _imported:
        _imported[path] = _import_anew(path), path.read_bytes()
    return _imported[path][0]


def _import_anew(path: Path) -> ModuleType:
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
