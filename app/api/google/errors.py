"""Every failure leaves in Google's error shape, unless its API has its own."""

from collections.abc import Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.api.google.wire import Json, Message, reply
from app.domain.errors import Code, CorralError, InvalidArgument, NotFound, quoted
from app.domain.validation import describe

_HTTP_STATUS = {
    Code.CANCELLED: 499,
    Code.INVALID_ARGUMENT: 400,
    Code.NOT_FOUND: 404,
    Code.ALREADY_EXISTS: 409,
    Code.PERMISSION_DENIED: 403,
    Code.RESOURCE_EXHAUSTED: 429,
    Code.FAILED_PRECONDITION: 400,
    Code.ABORTED: 409,
    Code.INTERNAL: 500,
    Code.UNAVAILABLE: 503,
    Code.UNAUTHENTICATED: 401,
}
_MOST_PROBLEMS = 5


class Error(Message):
    code: int
    """The HTTP status."""
    status: str
    message: str
    details: list[dict[str, Any]]
    """One `google.rpc.ErrorInfo` and, where a field is at fault, a `google.rpc.BadRequest`."""


class ErrorReply(Message):
    error: Error


class BodyTooLarge(InvalidArgument):
    pass


def error_info(reason: str) -> Json:
    return {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "corral"}


def google_error(error: CorralError, status: int) -> Json:
    details = [error_info(error.reason)]
    if error.field:
        violations = [{"field": error.field, "description": error.message}]
        details.append({"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations})
    return {"error": {"code": status, "status": error.code.name, "message": error.message, "details": details}}


def handle_errors(app: FastAPI, other_shapes: Mapping[str, Callable[[CorralError, int], Json]]) -> None:
    """`other_shapes` has, by the start of their paths, the APIs whose clients expect errors in a shape of their own."""

    def error_reply(
        request: Request, error: CorralError, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        status = status or (413 if isinstance(error, BodyTooLarge) else _HTTP_STATUS[error.code])
        if error.code is Code.UNAUTHENTICATED:
            headers = {"WWW-Authenticate": 'Bearer realm="corral"'}
        shapes = (shape for start, shape in other_shapes.items() if request.scope["path"].startswith(start))
        return reply(next(shapes, google_error)(error, status), status, headers)

    @app.exception_handler(CorralError)
    async def known(request: Request, error: CorralError) -> Response:
        return error_reply(request, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        (field, problem), *others = (
            describe({**each, "loc": each["loc"][1:] or (() if each["type"] == "key" else each["loc"])})
            for each in error.errors()[:_MOST_PROBLEMS]
        )
        return error_reply(request, InvalidArgument(". ".join([problem, *map(": ".join, others)]), field=field))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        message = f"There is no route {request.method} {quoted(request.scope['path'])}; /openapi.json lists them."
        kind = NotFound if error.status_code == 404 else InvalidArgument
        return error_reply(request, kind(message, reason="NO_SUCH_ROUTE"), error.status_code, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=_HTTP_STATUS[Code.CANCELLED])

    @app.exception_handler(Exception)
    async def unexpected(request: Request, _: Exception) -> Response:
        return error_reply(request, CorralError("Corral hit a bug; the server's log has the details."))
