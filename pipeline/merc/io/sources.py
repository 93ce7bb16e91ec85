"""Hashes of the source code of modules and their transitive imports, for use in cache keys.

A hash covers a module's syntax tree, so comments, docstrings and formatting do not affect it.
"""

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from merc.errors import UserError
from merc.io.digests import compute_digest

# These only map names to modules, so a new entry in them must not invalidate any cache entry.
REGISTRY_MODULES = ("merc", "merc.plugins")
# The fields of a syntax node that can contain statements.
BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")

TreeSerializer = Callable[[ast.AST], Any]


def is_merc_module(module: str) -> bool:
    """Return whether the dotted name `module` belongs to merc, and not to a plug-in."""
    return module.partition(".")[0] == "merc"


def _find_source_file(module: str, packages: Collection[str]) -> Path | None:
    """Return the file of `module`, or None if it is outside `packages` and the workspace."""
    package, *submodules = module.split(".")
    package_path = Path(package)
    spec = find_spec(package) if package in packages else None
    if spec and spec.submodule_search_locations:
        package_path = Path(spec.submodule_search_locations[0])
    elif spec:
        package_path = Path(spec.origin or "").with_suffix("")
    module_path = package_path.joinpath(*submodules)
    candidates = [module_path / "__init__.py", module_path.with_suffix(".py")]
    return next(filter(Path.is_file, candidates), None)


def _require_source_files(modules: Iterable[str], packages: Collection[str]) -> None:
    """Reject a module without a source file, whose hash could never invalidate a cache entry."""
    for module in modules:
        if _find_source_file(module, packages) is None:
            raise UserError(
                f"No module named {module!r} has a .py file in {Path.cwd()} or on sys.path."
            )


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _serialize_tree(node: Any) -> Any:
    """Convert a syntax tree to JSON values that do not depend on the Python version.

    `ast.unparse` and `ast.dump` change between versions. Empty fields are omitted, because each
    version adds optional fields to its nodes. Bundles store the hash of a plug-in's result, so the
    format must not change.
    """
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, list):
        return [_serialize_tree(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = {}
    for name in node._fields:
        value = getattr(node, name, None)
        if value:
            value = _serialize_tree(value)
        if value and isinstance(node, ast.JoinedStr):
            # Some parsers emit empty parts in a format specification.
            value = [part for part in value if part != ascii("")]
        if value:
            fields[name] = value
    return [type(node).__name__, fields]


def _iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the statements below `node`. Unlike `ast.walk`, this skips all expressions."""
    for field in BLOCK_FIELDS:
        for child in getattr(node, field, ()):
            yield child
            yield from _iter_statements(child)


def _list_imports(module: str, path: Path) -> list[str]:
    """Return the parent package of `module`, and every imported name that may be a module."""
    parent = module.rpartition(".")[0]
    package = module if path.stem == "__init__" else parent
    imports = [parent or module]
    for node in _iter_statements(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return imports


def _hash_source_file(path: Path, serialize: TreeSerializer = _serialize_tree) -> str:
    return compute_digest(serialize(ast.parse(path.read_bytes())))


# merc's modules are loaded once per process, whereas an edited plug-in is imported again.
_list_merc_imports = cache(_list_imports)
_hash_merc_source_file = cache(_hash_source_file)
_get_library_version = cache(version)


def find_source_files(modules: Iterable[str]) -> dict[str, Path]:
    """Return the files of `modules` and of their transitive imports, by module name.

    Imports are followed within merc, the packages of `modules`, and the working directory. The
    files are parsed and never imported.

    Raises:
        UserError: If one of `modules` has no source file.
    """
    pending = list(modules)
    packages = {"merc", *(module.partition(".")[0] for module in pending)}
    _require_source_files(pending, packages)
    visited = set(REGISTRY_MODULES)
    paths = {}
    while pending:
        module = pending.pop()
        if module in visited:
            continue
        visited.add(module)
        path = _find_source_file(module, packages)
        if path:
            paths[module] = path
            list_imports = _list_merc_imports if is_merc_module(module) else _list_imports
            pending += list_imports(module, path)
    return paths


def hash_plug_in_files(
    paths: dict[str, Path], serialize: TreeSerializer = _serialize_tree
) -> dict[str, str]:
    """Return the hash of each module in `paths` that is not part of merc, by module name."""
    return {
        module: _hash_source_file(path, serialize)
        for module, path in paths.items()
        if not is_merc_module(module)
    }


def compute_code_identity(
    modules: Iterable[str],
    libraries: Iterable[str] = (),
    module_prefixes: tuple[str, ...] = ("merc",),
) -> dict[str, str]:
    """Identify the code that `modules` run, for a cache key.

    Args:
        modules: Dotted module names. Their transitive imports are included.
        libraries: The distributions whose versions can affect the result.
        module_prefixes: Limits the hash of merc's source to the modules with these prefixes.

    Returns:
        The hash of merc's source under "source", that of any plug-in modules under "plug_in", and
        the version of each library under its name.
    """
    _require_source_files(module_prefixes, ["merc"])
    paths = find_source_files(modules)
    merc_hashes = {
        module: _hash_merc_source_file(path)
        for module, path in paths.items()
        if is_merc_module(module) and module.startswith(module_prefixes)
    }
    identity = {"source": compute_digest(merc_hashes)}
    plug_in_hashes = hash_plug_in_files(paths)
    if plug_in_hashes:
        identity["plug_in"] = compute_digest(plug_in_hashes)
    return identity | {name: _get_library_version(name) for name in libraries}


def migrate_plug_in_hash(stored_hash: str, modules: Collection[str]) -> str:
    """Return the current hash of `modules` if `stored_hash` is the one that merc 0.4.0 gave them.

    Any other `stored_hash` is returned unchanged. The modules are parsed and never imported.
    """
    try:
        paths = find_source_files(modules)
    except (UserError, SyntaxError):
        return stored_hash
    if stored_hash != compute_digest(hash_plug_in_files(paths, ast.unparse)):
        return stored_hash
    return compute_digest(hash_plug_in_files(paths))
