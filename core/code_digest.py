"""Hashes a user's code, ignoring its comments and layout.

It covers the definitions that a class or function uses, in its own file and in the user's other
modules. Installed packages, and files that the code reads, are not part of it.
"""

import ast
import dis
import hashlib
import importlib.util
import inspect
import json
import symtable
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

_PLAIN = (bool, int, float, str, tuple, list, dict)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def code_digest(things: Iterable[Any]) -> str | None:
    """Hash classes, functions and plain values. Give None if none is the user's own."""
    facts = sorted({fact for thing in things for fact in _facts(thing, set())})
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16] if facts else None


def is_users(thing: Any) -> bool:
    """Say whether a class or function is neither installed nor part of Rollick."""
    name = getattr(thing, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or _is_users_file(name, file)


def _is_users_file(module: str, file: str | None) -> bool:
    if not file or not file.endswith(".py") or module.partition(".")[0] == "rollick":
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not Path(file).is_relative_to(_STANDARD_LIBRARY)


def _facts(thing: Any, seen: set[int], name: str = "") -> Iterator[str]:
    if isinstance(thing, _PLAIN):
        with suppress(TypeError, ValueError):
            yield f"{name}={json.dumps(thing, default=lambda other: type(other).__name__)}"
    elif isinstance(thing, partial):
        yield from _facts([thing.args, thing.keywords], seen)
        yield from _facts(thing.func, seen)
    elif (inspect.isclass(thing) or inspect.isfunction(thing)) and is_users(thing):
        module = sys.modules[thing.__module__]
        file = getattr(module, "__file__", None)
        if file and Path(file).is_file() and "<" not in thing.__qualname__:
            top_name = thing.__qualname__.partition(".")[0]
            yield from _definitions_used(Path(file), module.__package__, top_name)
        elif id(thing) not in seen:
            seen.add(id(thing))
            yield from _facts_without_a_file(thing, seen)


def _facts_without_a_file(thing: Any, seen: set[int]) -> Iterator[str]:
    """Describe a lambda, a closure or a notebook's class by its bytecode and the values it uses."""
    if inspect.isclass(thing):
        own = {key: value for key, value in vars(thing).items() if not key.startswith("__")}
        methods = {key: value for key, value in vars(thing).items() if inspect.isfunction(value)}
        used = own | methods | {base.__name__: base for base in thing.__bases__}
    else:
        codes = list(_nested(thing.__code__))
        yield repr([step for code in codes for step in _instructions(code)])
        names = {name for code in codes for name in code.co_names} & thing.__globals__.keys()
        used = {name: thing.__globals__[name] for name in names}
        used |= inspect.getclosurevars(thing).nonlocals
        used["defaults"] = [thing.__defaults__, thing.__kwdefaults__]
    for name, value in used.items():
        inner = getattr(value, "fget", None) if isinstance(value, property) else value
        inner = inner.__func__ if isinstance(inner, staticmethod | classmethod) else inner
        yield from _facts(inner, seen, name)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if step.opname != "NOP":  # these only mark lines
            varies = step.opcode in dis.hasjrel or isinstance(step.argval, CodeType)
            is_set = isinstance(step.argval, frozenset)
            value = sorted(map(repr, step.argval)) if is_set else step.argval
            yield step.opname, None if varies else value


def _definitions_used(file: Path, package: str | None, name: str) -> Iterator[str]:
    """Give each top-level statement that `name` leads to, matching names across the modules."""
    statements = defaultdict(list)
    aliases = defaultdict(set)
    for tree in _modules(file, package, set()):
        for statement in _top_level(tree):
            for defined in _names_defined(statement):
                statements[defined].append(statement)
        for node in ast.walk(tree):
            if isinstance(node, ast.alias) and node.asname:
                aliases[node.asname].add(node.name)
    waiting, reached = {name}, set[str]()
    while waiting:
        reached.add(name := waiting.pop())
        waiting |= aliases[name]
        for statement in statements[name]:
            yield repr(_without_layout(statement))
            waiting |= _names_used(statement)
        waiting -= reached


def _modules(file: Path, package: str | None, seen: set[Path]) -> Iterator[ast.Module]:
    """Parse a file, and each of the user's modules that it imports, however indirectly."""
    seen.add(file)
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):  # such a file cannot have been imported, so it is not used
        return
    yield tree
    for name in _imported_names(tree, package):
        with suppress(ImportError, ValueError, AttributeError):
            # Finding a submodule imports its package, so the package is looked at first.
            top = importlib.util.find_spec(name.partition(".")[0])
            if top and (top.origin is None or _is_users_file(name, top.origin)):
                spec = importlib.util.find_spec(name)
                origin = spec.origin if spec else None
                if spec and origin and _is_users_file(name, origin) and Path(origin) not in seen:
                    yield from _modules(Path(origin), spec.parent, seen)


def _imported_names(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _top_level(tree: ast.Module) -> Iterator[ast.stmt]:
    """Give the statements, splitting up a main block so that its `train` call is left out."""
    for statement in tree.body:
        is_main = isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)
        yield from getattr(statement, "body", ()) if is_main else (statement,)


def _names_defined(node: ast.AST) -> Iterator[str]:
    """Give the names that a statement binds or alters, as `A.b = 1` and `A.update(...)` do."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            yield from _path(node.value)
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), "append" | "extend" | "update"))):
            yield owner
        case ast.Lambda() | ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _names_defined(child)


def _names_used(statement: ast.stmt) -> set[str]:
    """Give its global names, and those that it reads from them or imports, as in `rules.PRIZE`."""
    names, scopes = set(), [symtable.symtable(ast.unparse(statement), "statement", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
        names |= {s.get_name() for s in scope.get_symbols() if s.is_global() or s.is_imported()}
    paths = (_path(node) for node in ast.walk(statement) if isinstance(node, ast.Attribute))
    return names | {name for path in paths if path and path[0] in names for name in path}


def _path(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*before, node.attr] if (before := _path(node.value)) else []
    if isinstance(node, ast.Subscript):
        return _path(node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def _without_layout(node: Any) -> Any:
    """Give a syntax tree as lists, with no docstring, and no field that only some Pythons have."""
    if isinstance(node, list):
        return [_without_layout(each) for each in node if not _is_docstring(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, value) for name, value in ast.iter_fields(node) if value not in (None, []))
    return [type(node).__name__, *((name, _without_layout(value)) for name, value in fields)]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
