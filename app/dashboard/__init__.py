"""The dashboard and the API's reference: static pages that use only the public API."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes() -> list[Route]:
    def route(address: str, file: Path) -> Route:
        async def send(_: Request) -> Response:
            return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])

        content = file.read_bytes()
        return Route(address, send)

    folder = Path(__file__).with_name("static")
    pages = {"/": folder / "index.html", "/docs": folder / "docs.html"}
    return [
        route(*each)
        for each in (
            pages | {f"/static/{file.name}": file for file in folder.iterdir() if file.suffix in _TYPES}
        ).items()
    ]
