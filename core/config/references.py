"""Finds and rewrites the settings that name a user's code."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..user_code import file_of, with_file
from .settings import Settings

CODE_SETTINGS = (
    "algo",
    "env.id",
    "env.wrappers",
    "eval.env.wrappers",
    "callbacks",
    "network.encoder",
)


def references(settings: Settings) -> list[str]:
    found: list[str] = []

    def note(reference: str) -> str:
        found.append(reference)
        return reference

    _changed(settings, note)
    return found


def with_files_moved(settings: Settings, move: Callable[[Path], Path]) -> Settings:
    def moved(reference: str) -> str:
        return with_file(reference, move(path)) if (path := file_of(reference)) else reference

    return _changed(settings, moved)


def found_near(folder: Path, path: Path) -> Path:
    """Give `path` if it exists, or else the file in `folder` that matches most of its ending."""
    endings = (folder.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return next((place for place in (path, *endings) if place.is_file()), path)


def _changed(settings: Settings, change: Callable[[str], str]) -> Settings:
    def walk(value: Any) -> Any:
        match value:
            case str():
                return change(value)
            case list() | tuple():
                return [walk(each) for each in value]
            case dict():  # a wrapper, with its arguments
                return {walk(name): arguments for name, arguments in value.items()}
        return value

    return {key: walk(value) if key in CODE_SETTINGS else value for key, value in settings.items()}
