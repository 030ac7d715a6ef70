"""The socket, and uvicorn on it."""

import asyncio
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from threading import Thread

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from i2_hf.errors import SettingError

# Longer than a load balancer keeps an idle connection, so that it never sends into one that we close.
_KEEP_ALIVE_SECONDS = 75
_UNREAD_SECONDS = 30


class _Connection(H11Protocol):
    """Drops a caller who stops reading. That would hold its slot, and a shutdown, for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # Closing waits for any unsent byte, too.

    def pause_writing(self) -> None:
        super().pause_writing()
        self._drop = self.loop.call_later(_UNREAD_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._drop.cancel()


def bind(host: str, port: int) -> socket.socket:
    """Take the port without listening, so that a busy one shows before the model loads."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise SettingError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --host or --port."
        ) from error
    return bound


def is_loopback(bound: socket.socket) -> bool:
    return ip_address(bound.getsockname()[0]).is_loopback


def url_of(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: ASGIApp, bound: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, and then until the requests in flight are answered."""
    server = _server(app)
    # When it has finished, uvicorn raises the signal again. That must not turn into a failing status.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
    server.run([bound])


@contextmanager
def in_background(app: ASGIApp) -> Iterator[str]:
    """Serve from a thread, on a free port of loopback. Gives the address."""
    with bind("127.0.0.1", 0) as bound:
        bound.listen()
        server = _server(app)
        thread = Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        try:
            yield url_of(bound)
        finally:
            server.should_exit = True
            thread.join()


def _server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app, http=_Connection, log_level="warning", access_log=False, timeout_keep_alive=_KEEP_ALIVE_SECONDS
    )
    return uvicorn.Server(config)
