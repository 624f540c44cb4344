"""What a request may say, within which limits, and what comes back."""

from typing import Annotated, Any, Literal
from urllib.parse import parse_qs

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    StrictBool,
    StrictInt,
)

from ..serving.conditions import written_caps, written_where

MOST_K, MOST_HISTORY, MOST_BODY_BYTES, MOST_WAITING = 1000, 1000, 1 << 20, 1024

Id = Annotated[str | StrictInt, AfterValidator(str)]
Value = str | StrictBool | StrictInt | float
K = Annotated[int, Field(ge=1, le=MOST_K, description="The length of the list")]


class Strict(BaseModel):
    """A misspelt name is an error, or a rule could fail to apply."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Rules(Strict):
    """The rules of docs/rules.md."""

    k: K = 10
    allow: list[Id] | None = None
    deny: list[Id] | None = None
    where: dict[str, Value | list[Value] | dict[Literal["min", "max"], Value | None]] = {}
    max_per: dict[str, PositiveInt] = {}
    attributes: list[str] = []


class Event(Strict):
    """A row of a session."""

    item: Id
    time: float | str | None = None
    rating: float | None = None
    quantity: float | None = None
    event: Id | None = None


class ListRequest(Rules):
    """A known `user`, or the `history` of someone new, oldest first."""

    user: Id | None = None
    history: Annotated[list[Id | Event], Field(max_length=MOST_HISTORY)] | None = None
    repeats: bool | None = None
    unknown: Literal["error", "popular"] = "error"


class SimilarRequest(Rules):
    """The `item` to start from."""

    item: Id


class Item(BaseModel):
    """An entry of a list, with any attributes that were asked for."""

    model_config = ConfigDict(extra="allow")
    item: str
    score: float


class Items(BaseModel):
    """A list, best first."""

    items: list[Item]


class Health(BaseModel):
    """The model that answers, and why a newer file does not, if there is one."""

    status: Literal["ok"]
    checksum: str
    rejected: str | None


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


_TEXTS = {"type": "array", "items": {"type": "string"}}
_PARAMETERS = {
    "k": ({"type": "integer", "minimum": 1, "maximum": MOST_K, "default": 10}, "The list's length"),
    "allow": (_TEXTS, "Only these items"),
    "deny": (_TEXTS, "Never these items"),
    "where": (_TEXTS, "Such as genres=Comedy, genres=A|B or price<=10"),
    "max_per": (_TEXTS, "Such as brand=2"),
    "attributes": (_TEXTS, "Columns of the catalogue to show, such as title"),
    "repeats": ({"type": "boolean"}, "Whether the user's own items may come"),
    "unknown": ({"type": "string", "enum": ["error", "popular"]}, "What an unknown user gets"),
}


def query_parameters(model: type[Rules]) -> list[dict[str, Any]]:
    """Return OpenAPI's description of what `from_query` reads for a kind of request."""
    return [
        {"name": name, "in": "query", "schema": schema, "description": description}
        for name, (schema, description) in _PARAMETERS.items()
        if name in model.model_fields
    ]


def from_query(query: bytes) -> dict[str, Any]:
    """Return the fields of a request, from the part of its address after the question mark."""
    fields: dict[str, Any] = {}
    for name, texts in parse_qs(query.decode(), keep_blank_values=True).items():
        if name not in _PARAMETERS:
            raise ValueError(f"there is no parameter {name[:60]!r}, only {', '.join(_PARAMETERS)}")
        fields[name] = texts if _PARAMETERS[name][0] is _TEXTS else texts[-1]
    where, caps = written_where(fields.get("where", [])), written_caps(fields.get("max_per", []))
    return fields | {"where": where, "max_per": caps}
