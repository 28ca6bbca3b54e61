"""JSON Schemas whose descriptions are the docstrings under a model's fields.

Pydantic can read those itself, but it then parses each model's source at import, which every command would wait for.
"""

import ast
import inspect
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from sqai_defs.protocol.model import Closed


class Described(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        for name, text in _docstrings(model).items():
            described["properties"][model.model_fields[name].alias or name]["description"] = text
        return described


def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    found = {}
    for owner in reversed(model.__mro__[: model.__mro__.index(Closed)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return found
