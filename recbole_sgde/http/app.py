"""The routes."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from .. import __version__
from .batching import Batcher, Call, Refusal, Subject
from .guard import Guard
from .model_file import ModelFile
from .schemas import (
    Event,
    Health,
    Items,
    ListRequest,
    Problem,
    SimilarRequest,
    from_query,
    query_parameters,
)

_ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"model": Items},
    "4XX": {"model": Problem},
    422: {"model": Problem},
}


def create_app(path: str, token: str | None = None, use_gpu: bool = True) -> FastAPI:
    """Return the service of a model file. With a `token`, every request but health needs that."""
    file = ModelFile(path, use_gpu)
    batcher = Batcher(file)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        following = asyncio.create_task(file.follow())
        yield
        following.cancel()

    app = FastAPI(title="recbole-sgde", version=__version__, lifespan=lifespan)
    app.add_middleware(Guard, token=token)
    for kind in (Refusal, ValueError, RequestValidationError):
        app.add_exception_handler(kind, _refuse)

    async def answer(call: Call, subject: Subject) -> Response:
        entries, checksum = await batcher.ask(call, subject)
        return _json({"items": entries}, headers={"X-Model-Checksum": checksum})

    # The GET routes read their own parameters: FastAPI's way costs more than SGDE's answer.
    @app.get(
        "/recommend/{user:path}", responses=_ANSWERS, openapi_extra=_described("user", ListRequest)
    )
    async def recommend(request: Request) -> Response:
        """A known user's list."""
        call = _call("recommend", request.scope["query_string"])
        return await answer(call, request.path_params["user"])

    @app.post("/recommend", responses=_ANSWERS)
    async def recommend_for(body: ListRequest) -> Response:
        """The list for a session, or for a user with rules too long for an address."""
        if (body.user is None) == (body.history is None):
            raise ValueError("give either a user or a history")
        if body.history is None:
            return await answer(Call("recommend", body), str(body.user))
        return await answer(Call("recommend_for", body), _history(body.history))

    @app.get(
        "/similar/{item:path}", responses=_ANSWERS, openapi_extra=_described("item", SimilarRequest)
    )
    async def similar(request: Request) -> Response:
        """The items most like one."""
        call = _call("similar_items", request.scope["query_string"])
        return await answer(call, request.path_params["item"])

    @app.post("/similar", responses=_ANSWERS)
    async def similar_with_rules(body: SimilarRequest) -> Response:
        """The same, with rules too long for an address."""
        return await answer(Call("similar_items", body), str(body.item))

    @app.get("/health")
    async def health() -> Health:
        """Which model answers."""
        return Health(status="ok", checksum=str(file.model.rec.checksum), rejected=file.rejected)

    return app


def _history(entries: list[Any]) -> Subject:
    """Return all ids, or else all events."""
    if Event not in map(type, entries):
        return tuple(entries)
    events = tuple(entry if isinstance(entry, Event) else Event(item=entry) for entry in entries)
    if len({type(event.time) for event in events}) > 1:
        raise ValueError("give a time to every entry of a history or to none, all in one form")
    return events


@lru_cache(256)
def _call(method: str, query: bytes) -> Call:
    fields = from_query(query)
    return Call(
        method,
        ListRequest(**fields) if method == "recommend" else SimilarRequest(item="", **fields),
    )


def _described(name: str, model: Any) -> dict[str, Any]:
    subject = {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [subject, *query_parameters(model)]}


async def _refuse(_: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, ValidationError | RequestValidationError):
        problems = error.errors()[:3]
        detail = "; ".join(f"{'.'.join(map(str, p['loc']))}: {p['msg']}" for p in problems)
    return _json({"detail": detail[:1000]}, error.status if isinstance(error, Refusal) else 422)


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")
