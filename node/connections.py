"""The socket under an association: made quick, and bounded in time and size."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

from pynetdicom.association import Association

# A slice in one piece, where the default would cut it into 32.
LARGEST_PDU_BYTES = 2**20
# Some senders overshoot the size that was agreed.
TOLERATED_PDU_BYTES = 2**23


class Wire:
    """Takes over reading: pynetdicom reads 4 KiB at a time, and as much as a header claims."""

    def __init__(self, association: Association, seconds: float) -> None:
        connection = _socket_of(association)
        assert connection
        self.connection, self._association = connection, association
        # With Nagle's algorithm, each short DICOM message waits 40 ms for a delayed ACK.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.allow(seconds, lambda count: count <= LARGEST_PDU_BYTES)
        association.dul.socket.recv = self._receive  # type: ignore[method-assign,union-attr]

    def allow(self, seconds: float, may_read: Callable[[int], bool]) -> None:
        """The time for each PDU, and the last word on its size."""
        self._seconds, self._may_read = seconds, may_read
        self.connection.settimeout(seconds)

    def _receive(self, count: int) -> bytearray:
        """`count` bytes, or fewer if the connection has ended."""
        received, deadline = bytearray(), time.monotonic() + self._seconds
        # A peer that does not wait for its answers must not fill the memory with requests.
        while self._association.dimse.msg_queue.qsize() > 1 and time.monotonic() < deadline:
            time.sleep(0.001)
        if count <= TOLERATED_PDU_BYTES and self._may_read(count):
            while len(received) < count and time.monotonic() < deadline:
                if not (piece := self.connection.recv(count - len(received))):
                    break
                received += piece
        return received


def cut(association: Association) -> None:
    """End a connection now. An A-ABORT would wait for a peer that may have stalled."""
    if connection := _socket_of(association):
        shut(connection)


def shut(connection: socket.socket) -> None:
    with suppress(OSError):
        # Not a TLS socket's own method, which takes the session from under the thread that reads.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _socket_of(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None
