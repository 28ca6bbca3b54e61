"""A tool's JSON Schema in the part of the language that every model provider takes.

Gemini refuses a whole request if a tool's schema has a loop of references, and several clients can't follow any.
"""

from typing import Any

from sqai_defs.protocol.cid import Json


def portable(schema: Json) -> Json:
    """With references written out. A filter in a filter, or a query in a request, is left to the engine to check."""
    definitions = schema.get("$defs", {})

    def written_out(node: Any, within: str | None) -> Any:
        if isinstance(node, list):
            return [written_out(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if within and within in _references(node.get("oneOf")):
            return {"type": "object", "description": "Another filter."}
        if _references([node]) == ["QuerySpec"]:
            return {"type": "object", "description": "A query, with the members that it has as a request."}
        kept: Json = {}
        for keyword, value in node.items():
            if keyword == "$ref":
                name = value.rpartition("/")[2]
                kept = written_out(definitions[name], name) | kept
            elif keyword == "properties":
                kept[keyword] = {name: written_out(member, within) for name, member in value.items()}
            elif keyword == "const":
                kept["enum"] = [value]
            elif keyword not in ("$defs", "title") and value is not None:
                kept["anyOf" if keyword == "oneOf" else keyword] = written_out(value, within)
        return kept

    return dict(written_out(schema, None))


def _references(forms: list[Json] | None) -> list[str]:
    return [form.get("$ref", "").rpartition("/")[2] for form in forms or ()]
