"""A seeded run of senders against a node that is killed, cut off from its PACS and out of disk."""

import os
import random
import signal
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import takewhile
from threading import Event

from pydicom import dcmread

from dicom_io.synthetic import write_series
from node.stand_in import free_port, stand_in_pacs
from tests.programs import HILUM, Node, call, storescu, wait_for
from tests.scans import small_abdomen

SENDERS = 8


@contextmanager
def own_disk(folder):
    """Yields whether `folder` is now a file system of its own, which may be filled."""
    folder.mkdir()
    mounted = call("mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", folder).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            call("umount", "--lazy", folder)


class FaultRun:
    def __init__(self, folder, seed, series, kills):
        self._folder, self._rng, self._kills = folder, random.Random(seed), kills
        self._studies = [write_series(small_abdomen(), folder / f"in{n}") for n in range(series)]
        self._pacs_port, self._ended = free_port(), Event()
        self.node = Node(folder, self._pacs_port, 1, peer="max_retry_seconds = 4")
        self.faults = Counter()

    def run(self):
        """For each study, the modality of each distinct object that the PACS holds."""
        # Each series is let go at one of the node's lives, so that every kill meets some work.
        gates = [Event() for _ in range(self._kills)]
        count = len(self._studies)
        turns = [gates[n // SENDERS * SENDERS * len(gates) // count] for n in range(count)]
        with own_disk(self.node.data) as fillable, ThreadPoolExecutor(SENDERS + 1) as threads:
            try:
                threads.submit(self._keep_pacs, random.Random(self._rng.random()))
                sent = threads.map(self._send, range(count), turns)
                for life, gate in enumerate(gates):
                    self._live_and_die(gate, fillable and life % 8 == 1)
                with self.node.running():
                    list(sent)
                    wait_for(self._is_idle, 120 + 5 * count)
                    self.jobs, self.deliveries = map(self.node.rows, ("jobs", "deliveries"))
            finally:
                for event in (self._ended, *gates):
                    event.set()
        held = defaultdict(list)
        for result in map(dcmread, (self._folder / "pacs").iterdir()):
            held[result.StudyInstanceUID].append(result.Modality)
        return [sorted(held[dcmread(paths[0]).StudyInstanceUID]) for paths in self._studies]

    def _send(self, number, turn):
        """As a PACS does: half begin the series again after a failure, and half carry on."""
        turn.wait()
        left = self._studies[number]
        while left and not self._ended.wait(0.3):
            if number % 2:
                left = left * (storescu(self.node.port, *left).returncode != 0)
            else:
                left = left[len(list(takewhile(lambda p: not p, self.node.receipts(left)))) :]

    def _keep_pacs(self, rng):
        while not self._ended.is_set():
            with stand_in_pacs(self._folder / "pacs", self._pacs_port):
                self._ended.wait(rng.uniform(2, 20))
            self.faults["PACS outages"] += not self._ended.wait(rng.uniform(0.5, 6))

    def _live_and_die(self, gate, fill):
        rng, ballast = self._rng, self.node.data / "ballast"
        if rng.random() < 0.1:  # as it starts
            command = [HILUM, "serve", "--config", self.node.config]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                time.sleep(rng.uniform(0.3, 4))
                process.kill()
            self.faults["kills of the node, starting"] += 1
        with self.node.running():
            gate.set()
            if fill:
                time.sleep(rng.uniform(0.5, 3))
                with suppress(OSError), ballast.open("wb", buffering=0) as file:
                    while file.write(bytes(2**20)):
                        pass
                self.faults["full disks"] += 1
                time.sleep(4)
                if rng.random() < 0.5:
                    ballast.unlink()
            elif rng.random() < 0.3:  # the moment that an object is about to leave
                with suppress(AssertionError):
                    wait_for(self._is_delivering, 8)
            else:
                time.sleep(rng.uniform(0.2, 7))
            if rng.random() < 0.5:
                os.killpg(self.node.process.pid, signal.SIGKILL)
        ballast.unlink(missing_ok=True)
        assert "Traceback" not in self.node.log, self.node.log
        self.faults["kills of the node, running"] += 1
        self.faults["... in a series"] += any(s["cut_off"] for s in self.node.rows("series"))
        self.faults["... in a job"] += "running" in self.node.statuses("jobs")
        self.faults["... in a delivery"] += self._is_delivering()

    def _is_delivering(self):
        rows = self.node.rows("deliveries")
        return any(row["status"] == "pending" and row["peer_may_have_it"] for row in rows)

    def _is_idle(self):
        time.sleep(0.3)
        return not (
            any(series["arriving"] for series in self.node.rows("series"))
            or {"queued", "running"} & set(self.node.statuses("jobs"))
            or "pending" in self.node.statuses("deliveries")
        )


def assert_one_result_each(run, held):
    assert held == [["SEG", "SR"]] * len(held)
    assert Counter(job["status"] for job in run.jobs if job["status"] != "skipped") == {
        "done": len(held)
    }
