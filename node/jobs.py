"""Queued jobs, run in order, and what becomes of them."""

import logging
import shutil
import time
from collections.abc import Mapping
from threading import Event

from sqlalchemy import select

from node.config import Route
from node.database import Database
from node.records import Delivery, Job, JobState
from node.spool import Spool, sync
from node.worker import Worker
from pipelines.outcome import Outcome, Status

logger = logging.getLogger(__name__)

MAX_FAILURES = 3
SUPERSEDED = Outcome(status=Status.SKIPPED, reason="More slices came, and a later job has them.")


class Jobs:
    def __init__(
        self,
        database: Database,
        spool: Spool,
        routes: Mapping[str, Route],
        worker: Worker,
        stopping: Event,
    ) -> None:
        self._database = database
        self._spool = spool
        self._routes = routes
        self._worker = worker
        self._stopping = stopping

    def run_next(self) -> bool:
        """False if there was nothing to do. Only one thread may call this."""
        with self._database.begin() as session:
            # A job still marked as running was cut off by a stop, a crash or a full disk.
            job = session.scalar(
                select(Job)
                .where(Job.status.in_(JobState), Job.pipeline.in_(self._routes))
                .order_by(Job.id)
                .limit(1)
            )
            if job is None or self._stopping.is_set():
                return False
            job.status = JobState.RUNNING
        outcome = SUPERSEDED if job.revision != job.series.revision else self._run(job)
        if outcome.status is Status.FAILED and self._stopping.is_set():
            return False
        self._finish(job.id, outcome)
        return True

    def _run(self, job: Job) -> Outcome:
        out = self._spool.results_of(job.id)
        paths = self._spool.files_of(job.series.series_instance_uid)
        outcome = self._worker.process(job.pipeline, paths, out)
        if outcome.files:
            for path in (*outcome.files.values(), out, out.parent):
                sync(path)
        return outcome

    def _finish(self, job_id: int, outcome: Outcome) -> None:
        with self._database.begin() as session:
            job = session.get_one(Job, job_id)
            if job.revision != job.series.revision:
                outcome = SUPERSEDED
            job.reason, job.model = outcome.reason, outcome.model
            job.stage_seconds = outcome.stage_seconds
            job.failures += outcome.status is Status.FAILED
            if outcome.status is Status.FAILED and job.failures < MAX_FAILURES:
                job.status = JobState.QUEUED
            else:
                job.status, job.finished_at = outcome.status, time.time()
            session.add_all(
                Delivery(
                    job_id=job_id,
                    peer=peer,
                    kind=kind,
                    path=str(path.relative_to(self._spool.root)),
                )
                for peer in dict.fromkeys(self._routes[job.pipeline].deliver_to)
                for kind, path in outcome.files.items()
            )
        if not outcome.files:
            shutil.rmtree(self._spool.results_of(job_id), ignore_errors=True)
        if outcome.status is Status.REFUSED:
            folder = self._spool.folder_of(job.series.series_instance_uid)
            logger.info("The images of job %d are in %s.", job_id, folder)
        logger.log(
            logging.INFO if job.status in (Status.DONE, Status.SKIPPED) else logging.WARNING,
            "Job %d, %s on series %r: %s. %s",
            job_id,
            job.pipeline,
            job.series.series_instance_uid,
            job.status,
            outcome.reason or f"It took {sum(outcome.stage_seconds.values()):.1f} s.",
        )
