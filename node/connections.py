"""Socket settings that receiving and sending share."""

import socket
from contextlib import suppress

from pynetdicom.association import Association
from pynetdicom.events import Event

# A slice in one piece, where the default would cut it into 32.
LARGEST_PDU_BYTES = 2**20


def send_at_once(event: Event) -> None:
    """With Nagle's algorithm, each short DICOM message waits 40 ms for a delayed ACK."""
    if connection := _socket_of(event.assoc):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def cut(association: Association) -> None:
    """End a connection now. An A-ABORT would wait for a peer that may have stalled."""
    if connection := _socket_of(association):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _socket_of(association: Association) -> socket.socket | None:
    return association.dul.socket.socket if association.dul.socket else None
