"""Socket settings that receiving and sending share."""

import socket
from contextlib import suppress
from functools import partial

from pynetdicom.association import Association
from pynetdicom.events import Event

# A slice in one piece, where the default would cut it into 32.
LARGEST_PDU_BYTES = 2**20


def speed_up(event: Event) -> None:
    if connection := _socket_of(event.assoc):
        # With Nagle's algorithm, each short DICOM message waits 40 ms for a delayed ACK.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # pynetdicom reads 4 KiB at a time, and has no setting for it.
        event.assoc.dul.socket.recv = partial(_receive, connection)  # type: ignore[method-assign,union-attr]


def cut(association: Association) -> None:
    """End a connection now. An A-ABORT would wait for a peer that may have stalled."""
    if connection := _socket_of(association):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _receive(connection: socket.socket, count: int) -> bytearray:
    """`count` bytes, or fewer if the peer has closed."""
    received = bytearray()
    while len(received) < count and (
        piece := connection.recv(min(count - len(received), LARGEST_PDU_BYTES))
    ):
        received += piece
    return received


def _socket_of(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None
