"""The accepting end of an association (PS3.8), on one thread that blocks on its socket.

pynetdicom negotiates. Its own acceptor is not used, because that passes each message
between two threads that poll, which takes longer than storing the slice.
"""

import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from pydicom.datadict import keyword_for_tag
from pydicom.uid import UID, ImplicitVRLittleEndian
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION

from dicom_io.encoding import element
from dicom_io.errors import Refusal
from dicom_io.limits import split_elements
from node.connections import LARGEST_PDU_BYTES, TOLERATED_PDU_BYTES, Reader
from node.negotiation import negotiate

ASSOCIATE_RQ, ASSOCIATE_RJ, P_DATA, RELEASE_RQ, RELEASE_RP, ABORT = 1, 3, 4, 5, 6, 7
C_STORE, C_ECHO, RESPONSE, NO_DATA_SET = 0x0001, 0x0030, 0x8000, 0x0101
IS_COMMAND, IS_LAST = 1, 2
IMPLEMENTATION = element("ImplementationClassUID", PYNETDICOM_IMPLEMENTATION_UID) + element(
    "ImplementationVersionName", PYNETDICOM_IMPLEMENTATION_VERSION
)
LARGEST_COMMAND_BYTES = 2**14
PDU_HEAD, PDV_HEAD = struct.Struct(">BxL"), struct.Struct(">LBB")


class Broken(Exception):
    """The caller has gone, stalled or broken the protocol."""


class Request(NamedTuple):
    context_id: int
    field: int  # C_STORE or C_ECHO
    message_id: int
    class_uid: bytes
    instance_uid: bytes
    file: bytearray  # a whole DICOM file, or empty for an echo


class Association:
    def __init__(self, connection: socket.socket, seconds: float) -> None:
        """Waits for the caller's request. Every method may raise `Broken` or `OSError`."""
        self._connection, self._seconds = connection, seconds
        self._reader = Reader(connection, LARGEST_PDU_BYTES)
        self._may_read: Callable[[int], bool] = lambda count: count <= LARGEST_PDU_BYTES
        kind, body = self._next_pdu()
        if kind != ASSOCIATE_RQ:
            raise Broken
        try:
            self.terms = negotiate(PDU_HEAD.pack(kind, len(body)) + body)
        except Exception as error:  # pynetdicom raises many kinds on a broken request
            raise Broken from error

    def reject(self, result: int, source: int, reason: int) -> None:
        self._end_with(ASSOCIATE_RJ, bytes([0, result, source, reason]))

    def accept(self, seconds: float, may_read: Callable[[int], bool]) -> None:
        """`seconds` is the time for each PDU, and `may_read` has the last word on its size."""
        self._seconds, self._may_read = seconds, may_read
        if not self.terms.acceptance:
            raise Broken
        self._connection.sendall(self.terms.acceptance)

    def requests(self) -> Iterator[Request]:
        """Until the caller asks to be released. Each one's file lasts until the next is read."""
        fragments = self._fragments()
        for first in fragments:
            request = _request_in(_gathered(first, fragments, IS_COMMAND, bytearray()), first)
            if not (syntax := self.terms.syntaxes.get(first.context_id)):
                raise Broken
            if request.field == C_STORE:
                request.file.extend(_file_meta(request, syntax))
                _gathered(
                    Fragment(first.context_id, 0, memoryview(b"")), fragments, 0, request.file
                )
            yield request
            request.file.clear()  # or it would stay while the next one comes

    def answer(self, request: Request, status: int, comment: str = "") -> None:
        fields: dict[str, str | int | bytes] = {
            "AffectedSOPClassUID": request.class_uid,
            "CommandField": request.field | RESPONSE,
            "MessageIDBeingRespondedTo": request.message_id,
            "CommandDataSetType": NO_DATA_SET,
            "Status": status,
            "ErrorComment": comment[:64],
            "AffectedSOPInstanceUID": request.instance_uid,
        }
        body = b"".join(
            element(k, value, implicit=True)
            for k, value in fields.items()
            if value not in ("", b"")
        )
        body = element("CommandGroupLength", len(body), implicit=True) + body
        room = max(self.terms.largest_pdu_bytes - PDV_HEAD.size, 2)
        for start in range(0, len(body), room):
            part, flags = (
                body[start : start + room],
                IS_COMMAND | IS_LAST * (start + room >= len(body)),
            )
            self._send(P_DATA, PDV_HEAD.pack(len(part) + 2, request.context_id, flags) + part)

    def release(self) -> None:
        self._end_with(RELEASE_RP, bytes(4))

    def abort(self) -> None:
        self._end_with(ABORT, bytes([0, 0, 2, 0]))

    def _fragments(self) -> Iterator["Fragment"]:
        while True:
            kind, body = self._next_pdu()
            if kind == RELEASE_RQ:
                return
            if kind != P_DATA or not body:
                raise Broken
            rest = memoryview(body)
            while rest:
                length, context_id, flags = PDV_HEAD.unpack_from(rest) if rest[5:] else (0, 0, 0)
                if not 2 <= length <= len(rest) - 4:
                    raise Broken
                yield Fragment(context_id, flags, rest[PDV_HEAD.size : 4 + length])
                rest = rest[4 + length :]

    def _next_pdu(self) -> tuple[int, bytes]:
        kind, length = PDU_HEAD.unpack(self._read(PDU_HEAD.size))
        if (
            not ASSOCIATE_RQ <= kind <= ABORT
            or length > TOLERATED_PDU_BYTES
            or not self._may_read(length)
        ):
            raise Broken
        return kind, self._read(length)

    def _read(self, count: int) -> bytes:
        if len(received := self._reader.read(count, self._seconds)) < count:
            raise Broken
        return received

    def _send(self, kind: int, body: bytes) -> None:
        self._connection.sendall(PDU_HEAD.pack(kind, len(body)) + body)

    def _end_with(self, kind: int, body: bytes) -> None:
        with suppress(OSError):  # the caller may have gone already
            self._connection.settimeout(1)
            self._send(kind, body)


class Fragment(NamedTuple):
    context_id: int
    flags: int
    content: memoryview


def _request_in(command: bytearray, first: Fragment) -> Request:
    try:
        elements, *_ = split_elements(command, 0, ImplicitVRLittleEndian)
        values = {keyword_for_tag(tag): value for tag, (_, value) in elements.items()}
        field, message_id, data_set_type = (
            struct.unpack("<H", values[key])[0]
            for key in ("CommandField", "MessageID", "CommandDataSetType")
        )
        class_uid = values["AffectedSOPClassUID"].rstrip(b"\0 ")
        instance_uid = values.get("AffectedSOPInstanceUID", b"").rstrip(b"\0 ")
        is_store = {C_STORE: True, C_ECHO: False}[field]
    except (KeyError, Refusal, struct.error) as error:
        raise Broken from error
    if (
        not class_uid
        or (is_store and not instance_uid)
        or is_store == (data_set_type == NO_DATA_SET)
    ):
        raise Broken
    return Request(first.context_id, field, message_id, class_uid, instance_uid, bytearray())


def _file_meta(request: Request, syntax: UID) -> bytes:
    """With the preamble."""
    meta = b"".join(
        [
            element("FileMetaInformationVersion", b"\0\1"),
            element("MediaStorageSOPClassUID", request.class_uid),
            element("MediaStorageSOPInstanceUID", request.instance_uid),
            element("TransferSyntaxUID", syntax),
            IMPLEMENTATION,
        ]
    )
    return bytes(128) + b"DICM" + element("FileMetaInformationGroupLength", len(meta)) + meta


def _gathered(first: Fragment, later: Iterator[Fragment], kind: int, whole: bytearray) -> bytearray:
    """A command, or a data set, added to `whole`: `kind` is IS_COMMAND or 0."""
    for fragment in chain([first], later):
        if fragment.context_id != first.context_id or fragment.flags & IS_COMMAND != kind:
            break
        whole += fragment.content
        if kind == IS_COMMAND and len(whole) > LARGEST_COMMAND_BYTES:
            break
        if fragment.flags & IS_LAST:
            return whole
    raise Broken
