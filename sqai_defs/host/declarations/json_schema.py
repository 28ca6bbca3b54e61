"""The JSON Schema that lets editors complete and check declarations. Run this module to write it again."""

import json

from sqai_defs.bundled import CONTRACTS
from sqai_defs.host.declarations.declaration import Declaration
from sqai_defs.host.declarations.describing import Described

PATH = CONTRACTS / "declaration.schema.json"


def declaration_schema() -> str:
    schema = Declaration.model_json_schema(schema_generator=Described)
    definitions, properties = schema["$defs"], schema["properties"]
    for name, definition in definitions.items():
        # A slot may leave any key to `defaults`, and `defaults` any to the slots.
        if name not in ("TimeRange", "Condition"):
            definition.pop("required", None)
        for member in definition.get("properties", {}).values():
            # Spans are held in milliseconds, which isn't how they are written.
            if member.get("default") is None or (member.get("type") == "string" and isinstance(member["default"], int)):
                member.pop("default", None)
    properties["defaults"] = {"$ref": "#/$defs/SlotDeclaration", "description": properties["defaults"]["description"]}
    properties["slots"]["additionalProperties"] = {"anyOf": [{"$ref": "#/$defs/SlotDeclaration"}, {"type": "null"}]}
    schema |= {"$schema": Described.schema_dialect, "title": "A sqai-defs read collection"}
    return json.dumps(schema, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    PATH.write_text(declaration_schema(), "utf-8")
