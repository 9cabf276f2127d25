"""Uvicorn's HTTP protocol, which by itself would keep a request's head of any size in memory."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LARGEST_HEAD = 2**17


class BoundedProtocol(HttpToolsProtocol):
    _unexplained = 0
    """Bytes received since the last that were a body's, or ended a head. So a body's trailers count too."""

    def data_received(self, data: bytes) -> None:
        self._unexplained += len(data)
        super().data_received(data)
        if self._unexplained > _LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's address and headers are larger than {_LARGEST_HEAD >> 10} KiB.")

    def on_headers_complete(self) -> None:
        self._unexplained = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unexplained = 0
        super().on_body(body)
