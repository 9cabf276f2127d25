"""Brings a job's port to this machine through the server, as `ssh -L` would."""

import contextlib
import socket
import socketserver
import threading

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from app.cli.client import Client, CommandError, Json
from app.cli.following import job_route


def open_tunnel(client: Client, job: Json) -> int:
    """Returns its port. It lasts as long as this process."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with (
                contextlib.suppress(CommandError, ConnectionClosed, OSError),
                client.socket(job_route(job) + ":attach") as far,
            ):
                threading.Thread(target=_send, args=(self.request, far), daemon=True).start()
                for data in far:
                    self.request.sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 64

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[3600], daemon=True).start()
    return server.server_address[1]


def _send(near: socket.socket, far: ClientConnection) -> None:
    with contextlib.suppress(ConnectionClosed, OSError):
        while data := near.recv(2**16):
            far.send(data)
    far.close()
