"""Which page texts and which codes the source uses."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from babel.messages.extract import extract_from_file

ROOT = Path(__file__).parents[2]
_KEYWORDS = {"_": None, "N_": None, "ngettext": (1, 2)}


class Use(NamedTuple):
    code: str | None
    """None if the code is computed, so that nothing could check it."""
    values: frozenset[str]
    where: str


def page_texts() -> set[str | tuple[str, ...]]:
    """Each in English; a pair is a singular and its plural."""
    methods = {"*.py": "python", "*.html": "jinja2.ext:babel_extract"}
    options = {"silent": "false"}
    return {
        text
        for pattern, method in methods.items()
        for path in _sources(pattern)
        for _, text, _, _ in extract_from_file(method, path, _KEYWORDS, options=options)
        if text and all(text)
    }


@cache
def code_uses() -> list[Use]:
    """Each call of `phrase`, or of an error's class, that names a code."""
    trees = {path: ast.parse(path.read_bytes()) for path in _sources("*.py")}
    classes = [n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]
    errors = {"HerbxError"}
    for _ in classes:
        heirs = {each.name for each in classes if errors & set(map(ast.unparse, each.bases))}
        if heirs <= errors:
            break
        errors |= heirs
    return [
        Use(code, values, f"{path.relative_to(ROOT)}:{call.lineno}")
        for path, tree in trees.items()
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and call.args
        if (name := ast.unparse(call.func)) in errors or name == "phrase"
        for values in [frozenset(each.arg or "**" for each in call.keywords) - {"about"}]
        for code in _codes(call.args[0], computed=bool(values))
    ]


def _codes(node: ast.expr, computed: bool) -> Iterator[str | None]:
    """A lone argument that is no text is a ready phrase, whose own call is counted."""
    if isinstance(node, ast.Constant):
        yield str(node.value)
    elif isinstance(node, ast.IfExp):
        yield from _codes(node.body, computed)
        yield from _codes(node.orelse, computed)
    elif computed or isinstance(node, ast.JoinedStr | ast.BinOp):
        yield None


def _sources(pattern: str) -> list[Path]:
    packages = (each.parent for each in ROOT.glob("[a-z]*/herbx*/__init__.py"))
    return sorted(path for package in packages for path in package.rglob(pattern))
