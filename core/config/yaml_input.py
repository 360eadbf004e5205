"""Reads a user's YAML, and refuses input far beyond any need before it can fill the memory."""

from collections.abc import Iterable, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from ..errors import RefusedError

MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > MAX_BYTES:
        raise RefusedError(f"{origin} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(text)
        check_size(node, origin)
        return node and yaml.constructor.construct_document(node)
    except RecursionError:
        raise _too_deep(origin) from None
    except (YAMLError, ValueError, TypeError) as error:
        raise RefusedError(f"{origin} is not valid YAML: {error}") from error


def check_size(tree: Any, origin: str) -> None:
    """Refuse too large a tree of YAML nodes or containers. An alias counts at each use."""
    waiting, count = [(tree, 0)], 1
    while waiting:
        node, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(origin)
        children = [(child, depth + 1) for child in _children(node)]
        if (count := count + len(children)) > MAX_VALUES:
            raise RefusedError(f"{origin} expands to more than the limit of {MAX_VALUES:,} values")
        waiting += children


def _children(node: Any) -> Iterable[Any]:
    match node:
        case MappingNode():
            return (half for pair in node.value for half in pair)
        case SequenceNode():
            return list(node.value)
        case Mapping():
            return node.values()
        case list() | tuple():
            return node
    return ()


def _too_deep(origin: str) -> RefusedError:
    return RefusedError(f"{origin} refers to itself, or is nested beyond the limit of {MAX_DEPTH}")
