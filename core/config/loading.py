"""Reads settings from a user, and turns them into a `Config` and back."""

import datetime
import difflib
import io
import json
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from ..errors import RefusedError
from ..user_code import file_of
from .presets import PRESETS
from .references import with_files_moved
from .settings import Config, Section, Settings
from .yaml_input import MAX_BYTES, check_size, parse_yaml

_FREE_FORM = ("env.kwargs.", "eval.env.kwargs.")
_SCALARS = (type(None), bool, int, float, str, datetime.date, datetime.datetime)


def is_settings_file(target: str) -> bool:
    return Path(target).suffix.lower() in (".yaml", ".yml")


def read_target(target: str) -> tuple[str, str | None, Settings]:
    """Give a target's name, the id of any preset that it names, and the settings that it holds."""
    path = Path(target)
    if is_settings_file(target):
        written = with_files_moved(read_settings(path), partial(_beside, path))
        preset_id = _preset(written.pop("preset")) if "preset" in written else None
        return path.stem, preset_id, written
    if target.lower() in PRESETS:
        return target.lower(), _preset(target), {}
    return target.rpartition(":")[2] if file_of(target) else target, None, {"env.id": target}


def build_config(config_class: type[Config], settings: Settings) -> Config:
    try:
        return config_class.model_validate(nest(settings))
    except ValidationError as error:
        raise RefusedError("; ".join(map(_describe, error.errors()))) from error


def settings_of(config: Config) -> Settings:
    return dict(_flatten(as_plain(config.model_dump())))


@cache
def declared_settings(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Give each setting of a config class by its dotted name."""
    declared: dict[str, FieldInfo] = {}
    for name, setting in section.model_fields.items():
        if isinstance(setting.annotation, type) and issubclass(setting.annotation, Section):
            declared |= declared_settings(setting.annotation, f"{prefix}{name}.")
        else:
            declared[prefix + name] = setting
    return declared


def declares(config_class: type[Config], key: str) -> bool:
    return key in declared_settings(config_class) or key.startswith(_FREE_FORM)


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


def nest(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        # An environment's argument may have a dot of its own.
        *sections, leaf = key.split(".", _free_form_prefix(key).count(".") or 2)
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = value
    return tree


def parse_overrides(words: Sequence[str]) -> Settings:
    """Parse `KEY=VALUE` words, reading each value as YAML."""
    settings: Settings = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not text.strip():
            raise RefusedError(f"{word!r} is not KEY=VALUE")
        settings.update(_flatten({key.strip(): parse_yaml(text, key)}))
    return settings


def settings_from(tree: Mapping[str, Any]) -> Settings:
    """Flatten a mapping of settings, whose keys may be nested or dotted."""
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


def suggest(word: str, names: Iterable[str]) -> str:
    """Give a "did you mean" clause, or an empty string. `capacity` finds `replay.capacity`."""
    spellings = {part.lower(): name for name in names for part in (*name.split("."), name)}
    close = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]!r}?" if close else ""


def _beside(settings_file: Path, code: Path) -> Path:
    """Resolve a path against the settings file's folder, if the file exists there."""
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


def _free_form_prefix(key: str) -> str:
    return next(filter(key.lower().startswith, _FREE_FORM), "")


def _flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if section := _free_form_prefix(key):
            yield section + key[len(section) :], value
        elif isinstance(value, dict):
            yield from _flatten(value, f"{key}.")
        else:
            yield key.lower(), value


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    reason = str(problem["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    return f"{key}={reprlib.repr(problem['input'])}: {reason}" if key else reason


def commented_yaml(config: Config) -> str:
    """Give a config as YAML, with each setting's meaning above it."""
    declared = sorted(declared_settings(type(config)).items(), key=lambda item: "." in item[0])
    meanings = {key: " ".join((setting.description or "").split()) for key, setting in declared}
    settings = {k: value for k, value in settings_of(config).items() if k in meanings}
    settings["env.kwargs"] = as_plain(config.env.kwargs)
    settings["eval.env.kwargs"] = as_plain(config.eval.env.kwargs)
    lines, section = [], ""
    for key in (key for key in meanings if key in settings):
        parent, _, name = key.rpartition(".")
        if parent != section:
            lines += ["", f"{parent}:"]
        section, indent = parent, "  " * bool(parent)
        lines += [f"{indent}# {meanings[key]}", f"{indent}{_line(name, settings[key])}"]
    return "\n".join([*lines, ""])


def _line(name: str, value: object) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, 2**30
    yaml.dump({name: value}, text)
    return text.getvalue().strip()[1:-1]
