"""From what a user typed to a checked `Config`."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from .config import Config, Section
from .errors import RefusedError
from .presets import PRESETS, Settings, defaults_for

_FREE_FORM = "env.kwargs."


@dataclass(frozen=True)
class Request:
    name: str
    config: Config
    chosen: frozenset[str]
    """The settings that the user gave, which are never adjusted to fit the machine."""


def load_request(target: str, overrides: Settings) -> Request:
    """`target` is a preset, a YAML file or a Gymnasium id."""
    path = Path(target)
    if path.suffix.lower() in (".yaml", ".yml"):
        name, written = path.stem, read_settings(path)
        base = _preset(written.pop("preset")) if "preset" in written else None
    elif target.lower() in PRESETS:
        name, written, base = target.lower(), {}, _preset(target)
    else:
        name, written, base = target, {"env.id": target}, None

    chosen = written | overrides
    if base is None:
        base = defaults_for(str(chosen.get("env.id")))
    if chosen.get("minutes") is not None:
        base = base | {"steps": None}
    return Request(name, build_config(base | chosen), frozenset(chosen))


def parse_overrides(words: Sequence[str]) -> Settings:
    """`KEY=VALUE` words, each value read as YAML."""
    settings: Settings = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not text.strip():
            raise RefusedError(f"{word!r} is not KEY=VALUE")
        settings.update(_flatten({key.strip(): _parse_yaml(text, key)}))
    return settings


def read_settings(path: Path) -> Settings:
    try:
        tree = _parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise RefusedError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(tree, dict):
        raise RefusedError(f"{path} should hold settings, such as `preset: cartpole`")
    settings: Settings = {}
    for key, value in _flatten(tree):
        if key in settings:
            raise RefusedError(f"{path} sets {key!r} twice")
        settings[key] = value
    return settings


def build_config(settings: Settings) -> Config:
    declared = dict(declared_settings())
    tree: dict[str, Any] = {"env": {"kwargs": {}}}
    for key, value in settings.items():
        if key.startswith(_FREE_FORM):
            tree["env"]["kwargs"][key.removeprefix(_FREE_FORM)] = value
        elif key in declared:
            section, _, leaf = key.rpartition(".")
            (tree.setdefault(section, {}) if section else tree)[leaf] = value
        else:
            raise RefusedError(f"unknown setting {key!r}{suggest(key, declared)}")
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise RefusedError("; ".join(map(_describe, error.errors()))) from error


def declared_settings(
    section: type[Section] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from declared_settings(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def suggest(word: str, names: Iterable[str]) -> str:
    """A "did you mean" clause, or nothing. `capacity` finds `replay.capacity`."""
    spellings = {part: name for name in names for part in (*name.split("."), name)}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def _preset(name: object) -> Settings:
    if str(name).lower() not in PRESETS:
        raise RefusedError(f"unknown preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[str(name).lower()]


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise RefusedError(f"{origin} is not valid YAML: {error}") from error


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key.lower().startswith(_FREE_FORM):
            yield _FREE_FORM + key[len(_FREE_FORM) :], value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{key}.")
        elif value is not None or not _is_section(key.lower()):  # an empty section sets nothing
            yield key.lower(), value


def _is_section(key: str) -> bool:
    return f"{key}." == _FREE_FORM or any(n.startswith(f"{key}.") for n, _ in declared_settings())


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    reason = str(problem["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    if problem["type"] == "missing":
        return f"{key} is not set, and no preset is named"
    return f"{key}={problem['input']!r}: {reason}" if key else reason
