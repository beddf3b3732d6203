"""Fields' docstrings. Pydantic can read them too, but would do so at every start of a command."""

import ast
import inspect
from itertools import pairwise

from pydantic import BaseModel


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """By field, inherited ones too, each on one line."""
    found = {}
    for owner in reversed(model.__mro__):
        if owner.__module__.startswith("herbx"):
            [definition] = ast.parse(inspect.getsource(owner)).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return {name: text for name, text in found.items() if name in model.model_fields}
