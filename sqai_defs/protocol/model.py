"""The base of every model that people write: frozen, and closed to unknown keys."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from sqai_defs.protocol.errors import did_you_mean, nearest


class Closed(BaseModel):
    """An unknown key is an error of type `unknown_key`, with `key` and `nearest` in its context."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.__pydantic_fields__.items()]
            for key in data:
                if key not in known:
                    raise PydanticCustomError(
                        "unknown_key",
                        "Unknown key '{key}'.{hint}",
                        {"key": str(key), "hint": did_you_mean(str(key), known), "nearest": nearest(str(key), known)},
                    )
        return data
