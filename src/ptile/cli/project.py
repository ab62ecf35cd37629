"""The kernels that a project lists under `[tool.ptile]` in its `pyproject.toml`."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ptile.cli.jobs import CheckJob
from ptile.errors import PtileError

# The types that each key may have, and how an error says so.
_SHARED: dict[str, tuple[tuple[type, ...], str]] = {
    "target": ((str, list), 'a name such as "a5", or a list of them'),
    "blocks": ((int, str), 'a number, or a range such as "1..48"'),
    "include": ((list,), "a list of folders"),
    "define": ((list, dict), 'a list such as ["ROWS=16"], or a table'),
    "seed": ((int,), "an integer"),
    "effort": ((int, float), "a number"),
    **dict.fromkeys(("sync", "dialect", "core"), ((str,), "a string")),
    **dict.fromkeys(("values", "strict"), ((bool,), "true or false")),
}
_OWN = _SHARED | {
    "kernel": ((str,), 'a name such as "add.cpp:add"'),
    "args": ((list,), 'a list such as ["randn:f32:64", 64]'),
    "sizes": ((dict,), 'a table such as { N = "1..1000" }'),
}
_EXAMPLE = 'name a kernel, or list some as [[tool.ptile.kernels]] with kernel = "add.cpp:add" and args = [...]'


def _word(value: object) -> str:
    """A value of TOML, as a command line has it."""
    if isinstance(value, list):
        return ",".join(map(_word, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _validated(table: object, keys: Mapping[str, tuple[tuple[type, ...], str]], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise PtileError("syntax", f"{where} is not a table", _EXAMPLE)
    for key, value in table.items():
        if key not in keys:
            near = get_close_matches(key[:40], keys, 1)
            fix = f"did you mean `{near[0]}`?" if near else f"use one of: {', '.join(keys)}"
            raise PtileError("syntax", f"{where} has the unknown key `{key:.60}`", fix)
        if type(value) not in keys[key][0] or (key == "target" and not value):
            raise PtileError("syntax", f"`{key}` in {where} cannot be {value!r:.60}", f"give {keys[key][1]}")
    return table


def _macros(define: list[Any] | dict[str, Any]) -> list[str]:
    if isinstance(define, list):
        return list(map(_word, define))
    return [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in define.items()]


def _jobs(shared: Mapping[str, Any], own: Mapping[str, Any], folder: Path) -> list[CheckJob]:
    """A kernel's own folders and macros are added to the shared ones, and its other keys replace them."""
    given = {**shared, **own, "folder": folder}
    given["include"] = [_word(path) for table in (own, shared) for path in table.get("include", ())]
    given["define"] = [macro for table in (shared, own) for macro in _macros(table.get("define", []))]
    given["args"] = [f"[{_word(arg)}]" if isinstance(arg, list) else _word(arg) for arg in own.get("args", ())]
    given["sizes"] = [f"{name}={_word(values)}" for name, values in own.get("sizes", {}).items()]
    given["blocks"] = str(given.get("blocks", 1))
    targets = given.pop("target", None)
    return [CheckJob(target=target, **given) for target in (targets if isinstance(targets, list) else [targets])]


def _settings(path: Path) -> Any:
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool")
    except (OSError, ValueError, RecursionError) as error:
        raise PtileError("syntax", f"{path} cannot be read: {error}", "correct the file") from None
    return tools.get("ptile") if isinstance(tools, dict) else None


def listed_jobs() -> list[CheckJob]:
    """From the nearest `pyproject.toml` with that table, in this folder or above. Paths are relative to the file."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        path = Path(os.path.relpath(folder / "pyproject.toml"))
        if path.is_file() and (settings := _settings(path)) is not None:
            break
    else:
        raise PtileError("syntax", "no kernel is named, and no pyproject.toml has [tool.ptile]", _EXAMPLE)
    shared = _validated(settings, _SHARED | {"kernels": ((list,), "[[tool.ptile.kernels]]")}, f"{path}: [tool.ptile]")
    jobs = []
    for number, entry in enumerate(shared.pop("kernels", ()), 1):
        where = f"{path}: entry {number} of [[tool.ptile.kernels]]"
        if "kernel" not in _validated(entry, _OWN, where):
            raise PtileError("syntax", f"{where} names no kernel", 'add kernel = "add.cpp:add"')
        jobs += _jobs(shared, entry, path.parent)
    if not jobs:
        raise PtileError("syntax", f"{path} lists no kernel under [tool.ptile]", _EXAMPLE)
    return jobs
