"""The DICOM port: C-ECHO and C-STORE, for configured peers only."""

import logging
import math
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Thread

from sqlalchemy.exc import OperationalError

from dicom_io.errors import HilumError, Refusal
from node.allowance import Allowance
from node.association import Association, Broken
from node.config import Config
from node.instances import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Inspector
from node.intake import Intake
from node.listener import GREETING_SECONDS, Listener
from node.tls import tls_context
from pipelines.outcome import outcome_of

logger = logging.getLogger(__name__)

SUCCESS = 0x0000
# The result, source and reason of an A-ASSOCIATE-RJ.
CALLING_TITLE_UNKNOWN, CALLED_TITLE_UNKNOWN, TOO_MANY = (1, 1, 3), (1, 1, 7), (2, 3, 2)
ECHO_BYTES = 1024
COMPLAINT_SECONDS = 60


class Receiver:
    def __init__(self, config: Config) -> None:
        """Takes the port at once. Callers wait in its backlog until `serving` begins."""
        self._config, node = config, config.node
        self._inspector = Inspector(config.route_of, node.max_object_bytes)
        self._allowance = Allowance(node.max_associations, node.max_object_bytes)
        self._complained_at = -math.inf
        tls = (
            tls_context(config.tls, listening=True) if config.tls and config.tls.incoming else None
        )
        try:
            self._server = Listener(node.host, node.port, tls, self._talk)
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
        self._intake, self._on_hang_up = intake, on_hang_up
        Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            self._server.shutdown()

    def _talk(self, connection: socket.socket, address: str) -> None:
        try:
            association = Association(connection, GREETING_SECONDS)
        except Broken:
            return
        if refusal := self._why_not(association, address):
            caller = association.terms.caller
            logger.warning("Turned away %r from %s: %s.", caller, address, refusal[1])
            association.reject(*refusal[0])
            return
        self._server.forget(connection)
        released = False
        try:
            self._serve(association, address)
            released = True
        except (Broken, OSError):
            caller = association.terms.caller
            logger.info("%r aborted, stalled or broke the protocol, and is cut off.", caller)
        finally:
            self._allowance.leave(association)
            (association.release if released else association.abort)()
            seconds = self._intake.hang_up(association, broken=not released)
        if released:
            self._on_hang_up(seconds)

    def _why_not(
        self, association: Association, address: str
    ) -> tuple[tuple[int, int, int], str] | None:
        caller, called = association.terms.caller, association.terms.called
        if called != self._config.node.ae_title:
            return CALLED_TITLE_UNKNOWN, f"it asked for {called!r}"
        peers = self._config.peers.values()
        if not any(peer.ae_title == caller and address in _addresses(peer.host) for peer in peers):
            return CALLING_TITLE_UNKNOWN, "no peer has that title and address"
        if not self._allowance.admit(association):
            return TOO_MANY, "node.max_associations are open"
        return None

    def _serve(self, association: Association, address: str) -> None:
        association.accept(self._config.node.idle_seconds, partial(self._may_read, association))
        for request in association.requests():
            answer = (
                self._store(request.file, association, address) if request.file else (SUCCESS, "")
            )
            association.answer(request, *answer)
            self._allowance.answered(association)

    def _may_read(self, association: Association, count: int) -> bool:
        if count > ECHO_BYTES:
            self._intake.is_sending(association)
        if not (allowed := self._allowance.take(association, count)):
            caller = association.terms.caller
            logger.warning("Cut off %r: objects in transit exceed node.max_object_mb.", caller)
        return allowed

    def _store(self, file: bytearray, association: Association, address: str) -> tuple[int, str]:
        """The status, and any comment."""
        caller = association.terms.caller
        try:
            instance = self._inspector.look_over(file, file, caller, address)
            self._intake.accept(instance, association)
        except Refusal as reason:
            logger.warning("Refused an object from %r. %s", caller, reason)
            return CANNOT_UNDERSTAND, str(reason)
        except (OSError, OperationalError) as error:
            if time.monotonic() > self._complained_at + COMPLAINT_SECONDS:
                self._complained_at = time.monotonic()
                logger.error("Senders are told to try again: %s", getattr(error, "orig", error))
            return OUT_OF_RESOURCES, ""
        except Exception as error:  # a traceback could quote a patient's details
            logger.error("An object from %r met a fault: %s", caller, outcome_of(error).reason)
            return OUT_OF_RESOURCES, ""
        return SUCCESS, ""


def _addresses(host: str | None) -> set[object]:
    with suppress(socket.gaierror):
        return {address[0] for *_, address in socket.getaddrinfo(host, None)}
    return set()
