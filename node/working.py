"""What a worker's own process does."""

import ctypes
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from dicom_io.errors import HilumError
from dicom_io.files import silence_libraries
from dicom_io.fingerprint import is_corrected
from dicom_io.identity import Identity
from dicom_io.read_ahead import ReadAhead
from node.config import Config
from node.resources import Share, kept_for_good
from pipelines.offers import Earlier, Offer
from pipelines.outcome import Outcome

PR_SET_PDEATHSIG = 1
NICENESS = 10  # so that receiving keeps its pace
READ_AHEAD_SECONDS = 0.1


def work(pipe: Connection, config: Config, share: Share) -> None:
    """Answers each request on the pipe with the method of `Tasks` that it names."""
    # A terminal or systemd signals the whole group. The node decides when its worker ends.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    die_with_parent()
    with suppress(OSError):  # short of memory, the kernel then takes the worker and not the node
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(NICENESS)
    share.take()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    silence_libraries()
    with suppress(EOFError, ConnectionError):  # the node has gone
        try:
            with kept_for_good():
                tasks = Tasks(config)
        except HilumError as error:
            pipe.send(error)
            return
        pipe.send("ready")
        while True:
            name, *arguments = pipe.recv()
            pipe.send(getattr(tasks, name)(*arguments))


def die_with_parent() -> None:
    """Even if it hangs. The parent is the thread that started this process."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


class Tasks:
    def __init__(self, config: Config) -> None:
        # torch and highdicom stay out of the node's own process.
        from dicom_io.provenance import load_standard_tables
        from node.cluster import Cluster
        from pipelines.processor import Processor

        self._ahead = ReadAhead()
        elsewhere = Cluster(config.cluster).analyse if config.cluster else None
        self._processors = {
            name: Processor(
                route.pipeline,
                route.model,
                route.device or config.node.device,
                route.keep_empty_frames,
                elsewhere,
                self._ahead,
            )
            for name, route in config.route_of.items()
        }
        load_standard_tables()

    def choose(self, route: str, offers: Sequence[Offer], earlier: Earlier | None) -> list[Outcome]:
        outcomes = self._processors[route].choose(offers, earlier)
        if any(outcome.files for outcome in outcomes):
            self._ahead.forget([path for offer in offers for path in offer.paths])
        return outcomes

    def rehearse(self, route: str, offers: Sequence[Offer]) -> None:
        self._processors[route].rehearse(offers)

    def read_ahead(self, paths: Sequence[Path]) -> bool:
        with suppress(OSError):  # a correction has removed a file
            return self._ahead.load(paths, READ_AHEAD_SECONDS)
        return False

    def is_corrected(
        self, paths: Sequence[Path], fingerprint: bytes, identity: Identity
    ) -> bool | HilumError:
        try:
            return is_corrected(paths, fingerprint, identity)
        except Exception as error:  # a traceback could quote a patient's details
            return HilumError(
                f"{type(error).__name__} in comparing the series with its earlier copy."
            )
