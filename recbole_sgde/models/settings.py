"""Typed, checked views of RecBole's configuration. The defaults are in properties/model/."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Subclasses declare the keys that they read, with their types and ranges."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, config: Any) -> Self:
        """Take the declared keys from a RecBole `Config` or a dictionary."""
        try:
            return cls(**{key: config[key] for key in cls.model_fields if key in config})
        except ValidationError as error:
            problem = error.errors()[0]
            key = str(problem["loc"][0])
            reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
            if problem["type"] == "missing":
                raise ValueError(f"the setting {key} has no value") from None
            raise ValueError(f"{key}={config[key]!r} is not allowed: {reason}") from None
