"""C-STORE to one peer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, code_to_category

from node.config import Peer
from node.connections import cut, speed_up

CONNECT_SECONDS = 5
ANSWER_SECONDS = 120
SYNTAXES: list[str] = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]

# A file, and None once the peer has it, or else the reason why not.
Receipt = tuple[Path, str | None]


class Sender:
    def __init__(self, ae_title: str, peer: Peer) -> None:
        self._peer = peer
        self._association: Association | None = None
        self._ae = AE(ae_title)
        self._ae.connection_timeout = CONNECT_SECONDS
        self._ae.dimse_timeout = self._ae.network_timeout = ANSWER_SECONDS

    def send(self, paths: Sequence[Path]) -> Iterator[Receipt]:
        """One association for them all. A file that fails holds up no other."""
        sop_classes: dict[Path, UID] = {}
        for path in paths:
            try:
                sop_classes[path] = read_file_meta_info(path).MediaStorageSOPClassUID
            except (OSError, InvalidDicomError):
                yield path, f"{path} is missing or damaged."
        if not sop_classes:
            return
        assert self._peer.port is not None
        try:
            association = self._ae.associate(
                self._peer.host,
                self._peer.port,
                contexts=[build_context(uid, SYNTAXES) for uid in set(sop_classes.values())],
                ae_title=self._peer.ae_title,
                evt_handlers=[(evt.EVT_CONN_OPEN, self._opened)],
            )
        except OSError as error:
            yield from ((path, f"{self._peer.host}: {error.strerror}.") for path in sop_classes)
            return
        try:
            for path, sop_class in sop_classes.items():
                yield path, self._store(association, path, sop_class)
        finally:
            association.release()

    def interrupt(self) -> None:
        """From another thread: make `send` give up now."""
        if self._association:
            cut(self._association)

    def _opened(self, event: Event) -> None:
        self._association = event.assoc
        speed_up(event)

    def _store(self, association: Association, path: Path, sop_class: UID) -> str | None:
        if association.is_rejected:
            return f"The peer rejects {self._ae.ae_title!r} calling {self._peer.ae_title!r}."
        if any(cx.abstract_syntax == sop_class for cx in association.rejected_contexts):
            return f"The peer does not take {sop_class.name}."
        no_answer = f"No answer from {self._peer.host} port {self._peer.port}."
        try:
            status = association.send_c_store(path).get("Status")
        except RuntimeError:  # the association never began, or has ended
            return no_answer
        if status is None:
            return no_answer
        if code_to_category(status) in (STATUS_SUCCESS, STATUS_WARNING):
            return None
        return f"The peer answered {sop_class.name} with status 0x{status:04X}."
