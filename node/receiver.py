"""The DICOM port: C-ECHO and C-STORE, for configured peers only."""

import logging
import socket
import socketserver
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Thread
from typing import cast

from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_context, evt
from pynetdicom.events import Event
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer
from sqlalchemy.exc import OperationalError

from dicom_io.errors import HilumError
from dicom_io.frames import frames_of
from node.config import Config, Route
from node.connections import LARGEST_PDU_BYTES, cut, speed_up
from node.intake import Instance, Intake
from node.routing import why_unwanted

logger = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
CALLING_TITLE_UNKNOWN, CALLED_TITLE_UNKNOWN = 3, 7
IDLE_SECONDS = 60
MAX_ASSOCIATIONS = 32
# Every kind is taken, or a PACS that forwards whole studies would retry for ever.
SOP_CLASSES = {Verification} | {cx.abstract_syntax for cx in AllStoragePresentationContexts}
LOSSLESS = [
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
]
# In order of preference, so that a sender is never asked to compress with loss.
SYNTAXES = list(dict.fromkeys([*LOSSLESS, *ALL_TRANSFER_SYNTAXES]))


class Receiver:
    def __init__(self, config: Config) -> None:
        """Takes the port at once. Callers wait in its backlog until `serving` begins."""
        self._config = config
        node = config.node
        self._ae = AE(node.ae_title)
        self._ae.add_supported_context(Verification)
        self._ae.maximum_pdu_size = LARGEST_PDU_BYTES
        self._ae.maximum_associations = MAX_ASSOCIATIONS
        self._ae.network_timeout = IDLE_SECONDS
        try:
            self._server = self._ae.make_server((node.host, node.port), server_class=_Server)
        except OSError as error:
            raise HilumError(
                f"Cannot listen on {node.host} port {node.port}: {error.strerror}. "
                "Change node.host or node.port, or stop what is using the port."
            ) from error

    def close(self) -> None:
        self._server.server_close()

    @contextmanager
    def serving(self, intake: Intake, on_hang_up: Callable[[float], None]) -> Iterator[None]:
        """`on_hang_up` is told in how many seconds the caller's last study will be quiet."""
        self._server.bind(evt.EVT_CONN_OPEN, speed_up)
        self._server.bind(evt.EVT_REQUESTED, self._admit)
        self._server.bind(evt.EVT_C_STORE, _store, [intake, self._config.route_of])
        self._server.bind(evt.EVT_RELEASED, lambda event: on_hang_up(intake.hang_up(event.assoc)))
        self._server.bind(evt.EVT_ABORTED, lambda event: intake.hang_up(event.assoc, broken=True))
        Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            self._server.shutdown()
            for association in self._ae.active_associations:
                cut(association)

    def _admit(self, event: Event) -> None:
        association = event.assoc
        request = cast(A_ASSOCIATE, association.requestor.primitive)
        caller, address = request.calling_ae_title, association.requestor.address
        if request.called_ae_title != self._config.node.ae_title:
            reason, why = CALLED_TITLE_UNKNOWN, f"it asked for {request.called_ae_title!r}"
        elif not any(
            peer.ae_title == caller and address.removeprefix("::ffff:") in _addresses(peer.host)
            for peer in self._config.peers.values()
        ):
            reason, why = CALLING_TITLE_UNKNOWN, "no peer has that title and address"
        else:
            # pynetdicom would copy every context for each caller, which takes longer than a slice.
            wanted = {cx.abstract_syntax for cx in request.presentation_context_definition_list}
            offered = {
                syntax
                for cx in request.presentation_context_definition_list
                for syntax in cx.transfer_syntax
            }
            syntaxes = [syntax for syntax in SYNTAXES if syntax in offered] or SYNTAXES[:1]
            association.acceptor.supported_contexts = [
                build_context(uid, syntaxes) for uid in wanted & SOP_CLASSES if uid
            ]
            return
        logger.warning("Turned away %r from %s: %s.", caller, address, why)
        association.acse.send_reject(0x01, 0x01, reason)
        association.kill()


class _Server(ThreadedAssociationServer):
    request_queue_size = MAX_ASSOCIATIONS

    def shutdown(self) -> None:
        """pynetdicom's own works only on a server that `start_server` made."""
        socketserver.BaseServer.shutdown(self)


def _addresses(host: str) -> set[object]:
    with suppress(socket.gaierror):
        return {address[0] for *_, address in socket.getaddrinfo(host, None)}
    return set()


def _store(event: Event, intake: Intake, routes: Mapping[str, Route]) -> int:
    sender = event.assoc.requestor.ae_title
    try:
        dataset = event.dataset
        instance = Instance(
            study_uid=str(dataset.get("StudyInstanceUID") or ""),
            series_uid=str(dataset.SeriesInstanceUID or ""),
            instance_uid=str(dataset.SOPInstanceUID or ""),
            sender=sender,
            content=event.encoded_dataset(),
            unwanted=why_unwanted(list(frames_of(dataset)), sender, routes),
        )
    except Exception:  # pydicom raises a dozen kinds on a broken object
        instance = None
    if not (instance and instance.series_uid and instance.instance_uid):
        logger.warning("%r sent an object that is damaged, or lacks its UIDs.", sender)
        return CANNOT_UNDERSTAND
    try:
        intake.accept(instance, event.assoc)
    except (OSError, OperationalError) as error:
        logger.error("An object from %r could not be stored: %s", sender, error)
        return OUT_OF_RESOURCES
    return SUCCESS
