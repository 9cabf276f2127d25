"""What happens before every handler: the token is checked, and the path, query and body are read Google's way."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar, cast, get_origin
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.datastructures import Headers, QueryParams
from starlette.requests import ClientDisconnect, HTTPConnection

from app.api.google.bodies import parse_json, read_body
from app.api.google.concealing import concealing
from app.api.google.errors import ErrorReply
from app.api.google.wire import Message
from app.domain.errors import InvalidArgument, Unauthenticated, suggestion
from app.domain.names import camel_case
from app.domain.validation import check_text, field_path
from app.services.access import Caller, authorize
from app.services.registry import Services

T = TypeVar("T")

# Google's clients add these to any call.
_IGNORED_PARAMETERS = frozenset({"alt", "$alt", "$.xgafv", "prettyPrint", "$prettyPrint", "fields", "quotaUser"})
_JSON_HEADERS = Headers({"content-type": "application/json"})


class Call(Request):
    """An authenticated request."""

    caller: Caller
    services: Services

    async def unless_abandoned(self, waiting: Awaitable[T]) -> T:
        """Gives up a long wait when its client hangs up, so that it stops counting against the account."""

        async def hang_up() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass

        work, listener = asyncio.ensure_future(waiting), asyncio.create_task(hang_up())
        try:
            await asyncio.wait((work, listener), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            return work.result()
        finally:
            work.cancel()
            listener.cancel()


class ApiRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        parameters = dict(_query_parameters(self.dependant))
        takes_json, for_tasks = self.body_field is not None, self.path.startswith("/v1/self")

        needs_token = (self.openapi_extra or {}).get("security") != []

        async def prepare_and_handle(request: Request) -> Response:
            call = Call(request.scope, request.receive)
            call.services = cast(Services, request.app.state.services)
            if needs_token:
                call.caller = await call.services.accounts.authenticate(bearer_token(call))
                if not for_tasks:
                    authorize(call.caller)
            for name, value in call.path_params.items():
                _check_parameter(name, value)
            call._query_params = _read_query(call.scope["query_string"], parameters)
            if takes_json:
                limits = call.services.settings.limits
                message = parse_json(await read_body(call, limits.body_size, "limits.body_size"), limits.body_nesting)
                # FastAPI takes the body from these, whatever type the client declared.
                call._body, call._json, call._headers = b"{}", message, _JSON_HEADERS
            return await (
                handle(call) if not needs_token or call.caller.admin else concealing(call.caller, handle(call))
            )

        return prepare_and_handle


def api_router(prefix: str, tag: str, id_suffix: str = "", error: type[Message] = ErrorReply) -> APIRouter:
    """Its routes need a token, unless their `security` is empty. Its operation id is its function's name."""
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=ApiRoute,
        generate_unique_id_function=lambda route: camel_case(route.name) + id_suffix,
        responses={"default": {"model": error, "description": "An error"}},
    )


def bearer_token(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated(
            "Send the header 'Authorization: Bearer TOKEN'. The admin's is in the file `token` in the data folder."
        )
    return token.strip()


def _query_parameters(dependant: Dependant) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it may be repeated."""
    yield from ((each.alias, get_origin(each.field_info.annotation) is list) for each in dependant.query_params)
    for dependency in dependant.dependencies:
        yield from _query_parameters(dependency)


def _read_query(query: bytes, known: dict[str, bool]) -> QueryParams:
    """A misspelt parameter is refused: ignoring `validateonly=true` would run the job."""
    found: dict[str, str] = {}
    repeated: list[tuple[str, str]] = []
    for given, value in parse_qsl(query.decode("latin-1"), errors="surrogateescape") if query else ():
        if (name := camel_case(given)) in _IGNORED_PARAMETERS:
            continue
        if name not in known:
            hint = suggestion(name, known) if known else "this route takes none"
            raise InvalidArgument(f"unknown query parameter; {hint}", field=field_path([given]))
        _check_parameter(name, value)
        if known[name]:
            repeated.append((name, value))
            continue
        if name in found and name != "updateMask" and found[name] != value:
            raise InvalidArgument("is given twice", field=name)
        found[name] = f"{found[name]},{value}" if name == "updateMask" and name in found else value
    return QueryParams([*found.items(), *repeated])


def _check_parameter(name: str, value: str) -> None:
    if problem := check_text(value):
        raise InvalidArgument(problem, field=name)
