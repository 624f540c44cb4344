"""Typed, checked views of RecBole's configuration. The defaults are in properties/model/."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, PositiveFloat, ValidationError
from recbole.config import Config


class Settings(BaseModel):
    """Subclasses declare the keys that they read, with their types and ranges."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, config: Config | Mapping[str, object]) -> Self:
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


class TrainingSettings(Settings):
    """RecBole's keys that say how a model with parameters is trained."""

    learner: str
    learning_rate: PositiveFloat | Literal["auto"]
    train_batch_size: int
    weight_decay: float
    clip_grad_norm: dict[str, float] | None
    train_neg_sample_args: dict[str, object]

    @property
    def uses_sgd(self) -> bool:
        return self.learner.lower() == "sgd"


def draws_plain_negatives(sample_args: Mapping[str, object]) -> bool:
    """Return whether `train_neg_sample_args` asks for one uniform negative a row."""
    plain = {"distribution": "uniform", "sample_num": 1, "dynamic": False}
    return plain.items() <= sample_args.items()
