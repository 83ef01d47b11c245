"""A warm process that runs pipelines, so that their crashes never take the receiver down."""

import multiprocessing
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Lock

from dicom_io.errors import HilumError
from dicom_io.files import silence_libraries
from node.config import Route
from pipelines.offers import Earlier, Offer
from pipelines.outcome import Outcome, Status

TIME_LIMIT_SECONDS = 900


class Worker:
    def __init__(self, routes: Mapping[str, Route], device: str) -> None:
        self._arguments = (routes, device)
        self._lock = Lock()
        self._stopped = False
        self._process: BaseProcess | None = None

    def start(self) -> None:
        """Returns when the models are loaded. Raises `HilumError` if they cannot be."""
        # A fork would inherit the node's threads and sockets, and CUDA does not survive one.
        context = multiprocessing.get_context("spawn")
        with self._lock:
            if self._stopped:
                raise HilumError("The node is stopping.")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_work, args=(theirs, *self._arguments))
            self._process.start()
        theirs.close()
        self._reply()

    def choose(self, route: str, offers: Sequence[Offer], earlier: Earlier | None) -> list[Outcome]:
        """A worker that has died is replaced first."""
        try:
            if not (self._process and self._process.is_alive()):
                self.start()
            with suppress(OSError):  # its death shows in the reply
                self._pipe.send((route, offers, earlier))
            outcomes = self._reply()
        except HilumError as error:
            return [Outcome(status=Status.FAILED, reason=str(error))] * len(offers)
        assert isinstance(outcomes, list)
        return outcomes

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._kill()

    def _reply(self) -> object:
        try:
            if self._pipe.poll(TIME_LIMIT_SECONDS):
                reply = self._pipe.recv()
            else:
                reply = HilumError(f"The worker gave no answer in {TIME_LIMIT_SECONDS} s.")
        except (EOFError, OSError):
            reply = HilumError("The worker died. It may have run out of memory.")
        if isinstance(reply, HilumError):
            with self._lock:
                self._kill()
            raise reply
        return reply

    def _kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _work(pipe: Connection, routes: Mapping[str, Route], device: str) -> None:
    # A terminal or systemd signals the whole group. The node decides when its worker ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # torch and highdicom stay out of the node's own process.
    from dicom_io.provenance import load_standard_tables
    from pipelines.processor import Processor

    silence_libraries()
    with suppress(EOFError, ConnectionError):  # the node has gone
        try:
            processors = {
                name: Processor(
                    route.pipeline, route.model, route.device or device, route.keep_empty_frames
                )
                for name, route in routes.items()
            }
        except HilumError as error:
            pipe.send(error)
            return
        load_standard_tables()
        pipe.send("ready")
        while True:
            name, offers, earlier = pipe.recv()
            pipe.send(processors[name].choose(offers, earlier))
