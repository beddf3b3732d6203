"""The tables of settings. Each stands in the page between two comments that name its file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from herbx_cloud.settings import CloudSettings
from herbx_edge.settings import AgentSettings
from herbx_trainer.recipe import FineTuning, LibraryRecipe, Recipe
from herbx_trainer.study.preset import Preset
from scripts.reference.docstrings import field_docstrings

FILES: dict[str, type[BaseModel]] = {
    "agent.toml": AgentSettings,
    "cloud.toml": CloudSettings,
    "library.toml": LibraryRecipe,
    "recipe.toml": FineTuning,
    "preset.toml": Preset,
}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_KINDS = {
    "array": "list",
    "boolean": "true or false",
    "integer": "whole number",
    "number": "number",
    "object": "table",
    "string": "text",
}


def with_tables(page: str) -> str:
    def tables(marked: re.Match[str]) -> str:
        return "\n".join((marked[1], *_lines(FILES[marked[2]]), marked[3]))

    return re.sub(r"(<!-- generated: (\S+) -->).*?(<!-- end -->)", tables, page, flags=re.DOTALL)


def _lines(model: type[BaseModel], table: str = "") -> Iterator[str]:
    meanings, schemas = field_docstrings(model), model.model_json_schema()["properties"]
    sections: dict[str, Any] = {
        name: kind
        for name, field in model.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation))
        if hasattr(kind, "model_fields")
    }
    yield from ("", "| Setting | Default | Values | Meaning |", "|---|---|---|---|")
    for name, field in model.model_fields.items():
        if name not in sections and not (issubclass(model, Recipe) and name == "name"):
            if name not in meanings:
                raise LookupError(f"give {model.__name__}.{name} a docstring")
            cells = (f"`{name}`", _default(field), _values(schemas[name]), meanings[name])
            yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
    yield ""
    for name, section in sections.items():
        yield f"### `[{table}{name}]`"
        if name in meanings:
            yield from ("", meanings[name])
        yield from _lines(section, f"{table}{name}.")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "unset" if value is None else _toml(value)


def _toml(value: object) -> str:
    return f"`{json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)}`"


def _values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return "; ".join(_values(each) for each in schema["anyOf"] if each["type"] != "null")
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(map(_toml, choices))
    bounds = (f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_KINDS[schema['type']]} {', '.join(bounds)}".strip()
