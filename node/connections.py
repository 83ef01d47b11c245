"""The socket under an association: made quick, and bounded in time and size."""

import socket
import time
from contextlib import suppress
from io import BufferedReader, RawIOBase
from typing import Any

from pynetdicom.association import Association

# A slice in one piece, where the default would cut it into 32.
LARGEST_PDU_BYTES = 2**20
# Some senders overshoot the size that was agreed.
TOLERATED_PDU_BYTES = 2**23


def make_quick(connection: socket.socket) -> None:
    """With Nagle's algorithm, each short DICOM message waits 40 ms for a delayed ACK."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Reader:
    def __init__(self, connection: socket.socket, buffer_bytes: int) -> None:
        """With a buffer of one byte, it takes no more from the socket than it is asked for."""
        self._connection, self._source = connection, _Timed(connection)
        self._buffered = BufferedReader(self._source, buffer_bytes)

    def read(self, count: int, seconds: float) -> bytes:
        """Fewer than `count` bytes, if the connection has ended or dribbles."""
        if self._connection.gettimeout() != seconds:
            self._connection.settimeout(seconds)
        self._source.deadline = time.monotonic() + seconds
        return self._buffered.read(count)


class _Timed(RawIOBase):
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self.deadline = connection, 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._connection.recv_into(buffer) if time.monotonic() < self.deadline else 0


def take_over_reading(association: Association, seconds: float) -> None:
    """pynetdicom reads 4 KiB at a time, and as much as a header claims."""
    connection = _socket_of(association)
    assert connection
    make_quick(connection)
    connection.settimeout(seconds)
    reader = Reader(connection, 1)  # pynetdicom asks the socket whether there is more

    def bounded(count: int) -> bytearray:
        # A peer that sends faster than its messages are read must not fill the memory.
        deadline = time.monotonic() + seconds
        while association.dimse.msg_queue.qsize() > 1 and time.monotonic() < deadline:
            time.sleep(0.001)
        return bytearray(reader.read(count if count <= LARGEST_PDU_BYTES else 0, seconds))

    association.dul.socket.recv = bounded  # type: ignore[method-assign,union-attr]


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
