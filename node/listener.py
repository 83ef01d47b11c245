"""The listening socket, and callers who have yet to say who they are."""

import logging
import socket
import socketserver
import time
from collections.abc import Callable
from contextlib import suppress
from ssl import SSLContext, SSLError, SSLSocket
from threading import Lock
from typing import Any

from node.connections import make_quick, shut

logger = logging.getLogger(__name__)

GREETING_SECONDS = 10
MOST_UNKNOWN_CALLERS = 128


def listen_on(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=_family_of(host))


def _family_of(host: str) -> socket.AddressFamily:
    """IPv4, for a name that has both."""
    return min(family for family, *_ in socket.getaddrinfo(host, None))


class Listener(socketserver.ThreadingTCPServer):
    """Unknown callers have little time and room, so that they keep no peer out."""

    request_queue_size = MOST_UNKNOWN_CALLERS
    daemon_threads = allow_reuse_address = True

    def __init__(
        self,
        host: str,
        port: int,
        tls: SSLContext | None,
        talk: Callable[[socket.socket, str], None],
    ) -> None:
        """`talk` is given each connection and its address, on a thread of its own."""
        self._tls, self._talk = tls, talk
        self._lock = Lock()
        self._deadlines: dict[socket.socket, float] = {}  # the oldest first
        self._open: set[socket.socket] = set()
        self.address_family = _family_of(host)
        super().__init__((host, port), socketserver.BaseRequestHandler)

    def forget(self, connection: socket.socket) -> None:
        """The caller has been admitted, or has gone."""
        with self._lock:
            self._deadlines.pop(connection, None)

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        if self._tls:
            # A handshake in this thread would let one silent caller stop all.
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._lock:
            self._deadlines[connection] = time.monotonic() + GREETING_SECONDS
            self._open.add(connection)
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):
            make_quick(request)
            try:
                if isinstance(request, SSLSocket):
                    request.do_handshake()
            except SSLError as error:
                logger.warning("Turned away %s: TLS failed (%s).", client_address[0], error.reason)
            else:
                self._talk(request, client_address[0].removeprefix("::ffff:"))

    def close_request(self, request: Any) -> None:
        self.forget(request)
        with self._lock:
            self._open.discard(request)
        super().close_request(request)

    def service_actions(self) -> None:
        with self._lock:
            now = time.monotonic()
            for connection, deadline in list(self._deadlines.items()):
                if deadline > now and len(self._deadlines) <= MOST_UNKNOWN_CALLERS:
                    break
                del self._deadlines[connection]
                shut(connection)

    def shutdown(self) -> None:
        super().shutdown()
        with self._lock:
            for connection in self._open:
                shut(connection)
