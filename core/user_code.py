"""Finds a user's code by its reference, `file.py:Name` or `module:Name`.

A Python caller may provide objects instead. Those go to the workers, and never to the disk.
"""

import hashlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from .errors import RefusedError

_imported: dict[Path, tuple[ModuleType, bytes]] = {}  # the bytes are its source at import
NO_IMPORT_PATH = "__main__"

PROVIDED: dict[str, Any] = {}
"""Holds the objects that a Python caller passed, by the reference that the config has for each."""


def file_of(reference: str) -> Path | None:
    """Give the Python file that a reference names, or None if it names no file."""
    source = reference.rpartition(":")[0] or reference
    return Path(source).expanduser() if source.lower().endswith(".py") else None


def with_file(reference: str, path: Path) -> str:
    return f"{path}:{reference.rpartition(':')[2]}" if ":" in reference else str(path)


def find(reference: str) -> Any:
    """Import a reference's module and give its object, or None for a Gymnasium id and the like."""
    if reference in PROVIDED:
        return PROVIDED[reference]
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


def takes_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def forget_edited_files() -> None:
    """Have the next use of each edited `file.py` import it again, as a new command would."""
    for path, (module, source) in list(_imported.items()):
        if path.is_file() and path.read_bytes() != source:
            del _imported[path]
            sys.modules.pop(module.__name__, None)


def import_root(path: Path) -> Path:
    """Give the folder that holds the file, or that holds its outermost package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise RefusedError(f"cannot read {path}: there is no such file")
    if (path := path.resolve()) not in _imported:
        _imported[path] = _import_anew(path), path.read_bytes()
    return _imported[path][0]


def _import_anew(path: Path) -> ModuleType:
    """Import a file so that it can import its neighbours, relatively too if it is in a package."""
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


def attribute(owner: Any, dotted_name: str) -> Any:
    """Follow a dotted name, and give None if any part of it is missing."""
    for name in dotted_name.split("."):
        owner = getattr(owner, name, None)
    return owner


def reference_to(thing: Any) -> str:
    """Give an object's `module:Name`, or a placeholder if it cannot be imported."""
    module, name = getattr(thing, "__module__", ""), getattr(thing, "__qualname__", "")
    if attribute(sys.modules.get(module), name) is thing:
        return f"{module}:{name}"
    return f"{NO_IMPORT_PATH}:{getattr(thing, '__name__', type(thing).__name__).strip('<>')}"


@contextmanager
def providing(things: Mapping[str, Any]) -> Iterator[None]:
    before = PROVIDED.copy()
    PROVIDED.update(things)
    try:
        yield
    finally:
        PROVIDED.clear()
        PROVIDED.update(before)


def pack_user_code() -> bytes:
    """Pickle the provided objects, with the `sys.path` that a worker needs to unpickle them."""
    try:
        code = cloudpickle.dumps(PROVIDED)
    except (TypeError, pickle.PicklingError) as error:
        raise RefusedError(f"cannot send {', '.join(PROVIDED)} to the actors: {error}") from error
    return pickle.dumps(([str(Path(folder).absolute()) for folder in sys.path], code))


def unpack_user_code(packed: bytes) -> None:
    folders, code = pickle.loads(packed)
    sys.path += [folder for folder in folders if folder not in sys.path]
    PROVIDED.update(pickle.loads(code))
