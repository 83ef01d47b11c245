"""`hilum run`: the node's work on files, in several processes, resuming where it stopped."""

import hashlib
import json
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_io.errors import HilumError
from dicom_io.files import Studies, silence_libraries
from node.config import ClusterSettings
from node.journal import Entries, Journal, Study
from node.resources import Share, kept_for_good, shares
from node.working import die_with_parent
from pipelines.catalogue import bundled_model, release
from pipelines.manifest import MANIFEST_FILE, WEIGHTS_FILE
from pipelines.outcome import Status
from pipelines.progress import show_progress

if TYPE_CHECKING:
    from pipelines.processor import Processor

DIED = {
    "pipeline": None,
    "status": Status.FAILED,
    "reason": "Its study kills the process that works on it, which may run out of memory.",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    out: Path
    pipelines: tuple[str, ...]
    model: Path | None
    device: str
    keep_empty_frames: bool
    extras: tuple[str, ...]
    cluster: ClusterSettings | None

    def setting(self) -> str:
        """A digest of all that decides a study's results, but for its own files."""
        options = (release(), self.pipelines, self.keep_empty_frames, self.extras)
        digest = hashlib.sha256(repr(options).encode())
        for folder in (self.model or bundled_model(name) for name in self.pipelines):
            for path in (folder / MANIFEST_FILE, folder / WEIGHTS_FILE):
                digest.update(path.read_bytes() if path.is_file() else b"")
        return digest.hexdigest()


def run_studies(given: Path, studies: Studies, plan: Plan, workers: int | None) -> Entries:
    """Returns what `results.json` holds: one entry for each series."""
    journal = Journal(plan.out, plan.setting(), given)
    of_study = journal.finished(studies.items())
    with show_progress("Studies", len(studies)) as report:
        while left := [study for study in studies.items() if study[0] not in of_study]:
            # One that was begun and never ended may be what killed its process, so it runs alone.
            suspect = next(filter(journal.was_begun, left), None)
            batch = [suspect] if suspect else left
            parts = shares(workers, plan.device, len(batch), remote=bool(plan.cluster))
            try:
                for (uid, _), entries in zip(
                    batch, _run_each(batch, plan, journal, parts, bool(suspect)), strict=True
                ):
                    of_study[uid] = entries
                    report(len(of_study), "")
            except BrokenProcessPool as error:
                of_study |= journal.finished(batch)
                if suspect:
                    of_study[suspect[0]] = [
                        {"series_instance_uid": uid} | DIED for uid in suspect[1]
                    ]
                elif not any(map(journal.was_begun, batch)):
                    raise HilumError("A worker died. Run the command again to resume.") from error
    entries = [entry for uid in studies for entry in of_study[uid]]
    (plan.out / "results.json").write_text(json.dumps(entries, indent=2) + "\n")
    return entries


def _run_each(
    studies: Sequence[Study], plan: Plan, journal: Journal, parts: Sequence[Share], apart: bool
) -> Iterator[Entries]:
    run = partial(_run, plan, journal)
    if len(parts) == 1 and not apart:
        parts[0].take()
        yield from map(run, studies)
        return
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    for share in parts:
        free.put(share)
    with ProcessPoolExecutor(len(parts), context, _start, (free,)) as pool:
        yield from pool.map(run, studies)


def _start(free: "SimpleQueue[Share]") -> None:
    die_with_parent()
    free.get().take()
    silence_libraries()


def _run(plan: Plan, journal: Journal, study: Study) -> Entries:
    processors, key = _processors(plan), journal.key_of(study)
    from node.study_run import run_study

    journal.note(study, key, None)
    entries = run_study(study[1], plan.out, processors, plan.extras)
    journal.note(study, key, entries)
    return entries


@cache
@kept_for_good()
def _processors(plan: Plan) -> list["Processor"]:
    """torch is loaded only once the process has taken its share of the machine."""
    from node.cluster import Cluster
    from pipelines.processor import Processor

    cluster = Cluster(plan.cluster) if plan.cluster else None
    processors = [
        Processor(
            name,
            plan.model,
            plan.device,
            plan.keep_empty_frames,
            cluster.analyse if cluster else None,
        )
        for name in plan.pipelines
    ]
    if cluster:  # a wrong address or model stops the run at once
        for processor in processors:
            cluster.workers_for(processor)
    return processors
