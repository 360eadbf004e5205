"""From what a user typed to a checked `Config`."""

import datetime
import difflib
import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from .budget import Budget
from .config import Config, Section
from .errors import RefusedError
from .fitting import Traits, fitted_settings
from .imports import file_of
from .presets import FULL_SCREEN, FULL_SIZE, PRESETS, Settings, defaults_for
from .references import with_files_moved
from .types import MASK
from .yaml_input import MAX_BYTES, check_size, parse_yaml

_FREE_FORM = "env.kwargs."
_SCALARS = (type(None), bool, int, float, str, datetime.date, datetime.datetime)


@dataclass(frozen=True)
class Request:
    name: str
    config: Config
    chosen: frozenset[str]
    """The settings that the user gave, which are never adjusted to fit the machine."""
    budget: Budget | None = None
    """A resumed run's. A new run's follows from its config."""
    preset_id: str | None = None
    given: Settings = field(default_factory=dict)
    """With `preset_id`, what a new run was made from, to be made again for its environment."""
    is_new: bool = False
    env_code: str | None = None
    """A digest of the user's own code for the environment, once that has been tried."""


def load_request(target: str, overrides: Settings) -> Request:
    """`target` is a preset, a YAML file or a Gymnasium id."""
    name, preset_id, written = read_target(target)
    return make_request(name, preset_id, written | overrides)


def make_request(
    name: str, preset_id: str | None, chosen: Settings, traits: Traits | None = None
) -> Request:
    if (env_id := chosen.get("env.id", preset_id)) is None:
        raise RefusedError("env.id is not set, and no preset is named")

    def build(fitted: Settings) -> Config:
        base = defaults_for(str(env_id), str(chosen.get("algo", "apex")).lower(), preset_id, fitted)
        if chosen.get("minutes") is not None:
            base["steps"] = None
        if chosen.get("network.encoder") or chosen.get("env.screen_size") == FULL_SIZE:
            base |= FULL_SCREEN  # a preset's own convolutions are made for its small screen
        return build_config(base | chosen)

    config = build({})
    check_read(config, chosen)
    if traits:
        config = build(fitted_settings(traits, config.steps))
        if MASK in traits.spec.fields:  # otherwise it stays unset, so that a late mask is noticed
            config = config.changed("env", action_masks=True)
    return Request(name, config, frozenset(chosen), None, preset_id, chosen, is_new=True)


def check_read(config: Config, settings: Iterable[str]) -> None:
    if unused := [key for key in settings if not config.family.reads(key)]:
        raise RefusedError(f"{config.algo} does not use {', '.join(unused)}")


def is_settings_file(target: str) -> bool:
    return Path(target).suffix.lower() in (".yaml", ".yml")


def read_target(target: str) -> tuple[str, str | None, Settings]:
    """Its name, the id of any preset that it names, and the settings that it gives."""
    path = Path(target)
    if is_settings_file(target):
        written = with_files_moved(read_settings(path), partial(_beside, path))
        preset_id = _preset(written.pop("preset")) if "preset" in written else None
        return path.stem, preset_id, written
    if target.lower() in PRESETS:
        return target.lower(), _preset(target), {}
    return target.rpartition(":")[2] if file_of(target) else target, None, {"env.id": target}


def settings_of(config: Config) -> Settings:
    """Those that its algorithm reads."""
    flat = _flatten(as_plain(config.model_dump()))
    return {key: value for key, value in flat if config.family.reads(key)}


def as_plain(value: Any) -> Any:
    """Give a value in the types that YAML has, so that infinities and numeric keys survive."""
    if isinstance(value, dict):
        return {as_plain(key): as_plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(each) for each in value]
    if type(value) in _SCALARS:
        return value
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return as_plain(value.tolist())
    return to_jsonable_python(value, fallback=_refuse_to_save)


def as_json(settings: Settings) -> Settings:
    """Give settings as a JSON file would give them back, to store or to compare there."""
    return dict(json.loads(json.dumps(settings, default=str)))


def restore_config(settings: Settings) -> Config:
    """The inverse of `settings_of`."""
    return build_config(
        defaults_for(str(settings.get("env.id")), str(settings.get("algo"))) | settings
    )


def nest(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, leaf = key.split(".", 2)  # an environment's argument may have a dot of its own
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    return tree


def parse_overrides(words: Sequence[str]) -> Settings:
    """`KEY=VALUE` words, each value read as YAML."""
    settings: Settings = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not text.strip():
            raise RefusedError(f"{word!r} is not KEY=VALUE")
        settings.update(_flatten({key.strip(): parse_yaml(text, key)}))
    return settings


def settings_from(tree: Mapping[str, Any]) -> Settings:
    """Nested or dotted."""
    check_size(tree, "settings")
    return dict(_flatten(tree))


def read_settings(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            tree = parse_yaml(file.read(MAX_BYTES + 1), str(path))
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


def check_known(settings: Settings) -> None:
    declared = dict(declared_settings())
    for key in settings:
        if key not in declared and not key.startswith(_FREE_FORM):
            raise RefusedError(f"unknown setting {key!r}{suggest(key, declared)}")


def build_config(settings: Settings) -> Config:
    check_known(settings)
    try:
        return Config.model_validate(nest(settings))
    except ValidationError as error:
        raise RefusedError("; ".join(map(_describe, error.errors()))) from error


def declared_settings(
    section: type[Section] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    for name, setting in section.model_fields.items():
        if isinstance(setting.annotation, type) and issubclass(setting.annotation, Section):
            yield from declared_settings(setting.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, setting


def suggest(word: str, names: Iterable[str]) -> str:
    """A "did you mean" clause, or nothing. `capacity` finds `replay.capacity`."""
    spellings = {part.lower(): name for name in names for part in (*name.split("."), name)}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def _beside(settings_file: Path, code: Path) -> Path:
    """A path in a file is from that file's folder, if there is such a path."""
    return near if (near := settings_file.parent / code).is_file() else code


def _preset(name: object) -> str:
    if str(name).lower() not in PRESETS:
        raise RefusedError(f"unknown preset {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[str(name).lower()]


def _refuse_to_save(value: Any) -> None:
    raise RefusedError(
        f"a setting holds a {type(value).__name__}, which a run cannot save. Pass a function that "
        f"makes the environment with it"
    )


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key.lower().startswith(_FREE_FORM):
            yield _FREE_FORM + key[len(_FREE_FORM) :], value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{key}.")
        elif value is not None or not _is_section(key.lower()):  # an empty section sets nothing
            yield key.lower(), value


@cache
def _is_section(key: str) -> bool:
    return f"{key}." == _FREE_FORM or any(n.startswith(f"{key}.") for n, _ in declared_settings())


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    reason = str(problem["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    return f"{key}={reprlib.repr(problem['input'])}: {reason}" if key else reason
