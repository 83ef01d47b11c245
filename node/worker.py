"""A warm process that runs pipelines, so that their crashes never take the receiver down."""

import ctypes
import logging
import multiprocessing
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Lock
from typing import cast

from dicom_io.errors import HilumError
from dicom_io.files import silence_libraries
from dicom_io.fingerprint import is_corrected
from dicom_io.identity import Identity
from node.config import Route
from pipelines.offers import Earlier, Offer
from pipelines.outcome import Outcome

logger = logging.getLogger(__name__)

START_SECONDS, REVIVE_SECONDS = 600, 30
PR_SET_PDEATHSIG = 1


class Worker:
    def __init__(self, routes: Mapping[str, Route], device: str, seconds: float) -> None:
        self._seconds = seconds
        self._arguments = (routes, device)
        self._lock = Lock()
        self._stopped = False
        self._process: BaseProcess | None = None
        self._doing = "starting"
        self._revive_at = 0.0

    @property
    def state(self) -> str:
        """starting, idle, busy or dead."""
        return "dead" if self._process and wait([self._process.sentinel], 0) else self._doing

    def revive(self) -> bool:
        """Replace one that has died, before a job needs it. False while that cannot be done."""
        if self.state == "dead" and time.monotonic() > self._revive_at:
            try:
                self.start()
                logger.warning("The worker had died, and has been replaced.")
            except HilumError as error:
                self._revive_at = time.monotonic() + REVIVE_SECONDS
                if not self._stopped:
                    logger.error("The worker cannot be replaced, so jobs wait. %s", error)
        return self.state != "dead"

    def start(self) -> None:
        """Returns when the models are loaded. Raises `HilumError` if they cannot be."""
        # A fork would inherit the node's threads and sockets, and CUDA does not survive one.
        context = multiprocessing.get_context("spawn")
        with self._lock:
            if self._stopped:
                raise HilumError("The node is stopping.")
            self._pipe, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, *self._arguments))
            process.start()
            self._process, self._doing = process, "starting"
        theirs.close()
        self._reply(START_SECONDS)

    def choose(self, route: str, offers: Sequence[Offer], earlier: Earlier | None) -> list[Outcome]:
        return cast(list[Outcome], self._ask(route, offers, earlier))

    def is_corrected(self, paths: Sequence[Path], fingerprint: bytes, identity: Identity) -> bool:
        """It decodes pixels, and a decoder can crash."""
        return bool(self._ask(None, paths, fingerprint, identity))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._kill()

    def _ask(self, *request: object) -> object:
        """A worker that has died is replaced first. Raises `HilumError` if it dies or hangs."""
        if self.state == "dead":
            self.start()
        self._doing = "busy"
        with suppress(OSError):  # its death shows in the reply
            self._pipe.send(request)
        return self._reply(self._seconds)

    def _reply(self, seconds: float) -> object:
        try:
            if self._pipe.poll(seconds):
                reply = self._pipe.recv()
            else:
                reply = HilumError(f"The worker gave no answer in {seconds:g} s.")
        except (EOFError, OSError):
            reply = HilumError("The worker died. It may have run out of memory.")
        if isinstance(reply, HilumError):
            with self._lock:
                self._kill()
            raise reply
        self._doing = "idle"
        return reply

    def _kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()


def _work(pipe: Connection, routes: Mapping[str, Route], device: str) -> None:
    # A terminal or systemd signals the whole group. The node decides when its worker ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # It dies with the thread that started it, which lasts as long as the node, even if it hangs.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with suppress(OSError):  # short of memory, the kernel then takes the worker and not the node
        Path("/proc/self/oom_score_adj").write_text("1000")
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
            name, *arguments = pipe.recv()
            pipe.send(processors[name].choose(*arguments) if name else _is_corrected(*arguments))


def _is_corrected(
    paths: Sequence[Path], fingerprint: bytes, identity: Identity
) -> bool | HilumError:
    try:
        return is_corrected(paths, fingerprint, identity)
    except Exception as error:  # a traceback could quote a patient's details
        return HilumError(f"{type(error).__name__} in comparing the series with its earlier copy.")
