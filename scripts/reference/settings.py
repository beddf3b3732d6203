"""The tables of settings. Each stands in the page between two comments that name its file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from herbx_cloud.settings import CloudSettings
from herbx_edge.settings import AgentSettings
from scripts.reference.docstrings import field_docstrings

FILES: dict[str, type[BaseModel]] = {"agent.toml": AgentSettings, "cloud.toml": CloudSettings}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_KINDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list"}


def with_tables(page: str) -> str:
    def tables(marked: re.Match[str]) -> str:
        return "\n".join((marked[1], *_lines(FILES[marked[2]]), marked[3]))

    return re.sub(r"(<!-- generated: (\S+) -->).*?(<!-- end -->)", tables, page, flags=re.DOTALL)


def _lines(model: type[BaseModel], table: str = "") -> Iterator[str]:
    meanings, schemas = field_docstrings(model), model.model_json_schema()["properties"]
    defaults = {
        name: field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }
    yield from ("", "| Setting | Default | Values | Meaning |", "|---|---|---|---|")
    for name, default in defaults.items():
        if not isinstance(default, BaseModel):
            if name not in meanings:
                raise LookupError(f"give {model.__name__}.{name} a docstring")
            cells = (f"`{name}`", _toml(default), _values(schemas[name]), meanings[name])
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    yield ""
    for name, default in defaults.items():
        if isinstance(default, BaseModel):
            yield f"### `[{table}{name}]`"
            yield from _lines(type(default), f"{table}{name}.")


def _toml(value: object) -> str:
    if value is None:
        return "unset"
    return f"`{json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)}`"


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(_values(each) for each in schema["anyOf"] if each.get("type") != "null")
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(map(_toml, choices))
    bounds = (f"{sign} {schema[key]:g}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_KINDS.get(schema['type'], schema['type'])} {', '.join(bounds)}".strip()
