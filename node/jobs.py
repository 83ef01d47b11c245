"""Queued jobs, run a study at a time, and what becomes of them."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from datetime import date
from threading import Event

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from dicom_io.findings import Reference
from node.config import Route
from node.database import Database
from node.records import Delivery, Job, JobState, Series
from node.routing import RouteFilter
from node.spool import Spool, sync
from node.worker import Worker
from pipelines.offers import Earlier, Offer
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
            first = session.scalar(
                select(Job)
                .where(Job.status.in_(JobState), Job.route.in_(self._routes))
                .where(Job.due_at <= time.time())
                .order_by(Job.priority.desc(), Job.id)
                .limit(1)
            )
            if first is None or self._stopping.is_set():
                return False
            rivals = self._rivals(first)
            jobs = session.scalars(rivals.where(Job.status.in_(JobState)).order_by(Job.id)).all()
            earlier = session.scalar(
                rivals.where(Job.status == Status.DONE).order_by(Job.finished_at.desc()).limit(1)
            )
            for job in jobs:
                job.status = JobState.RUNNING
        current = [job for job in jobs if job.revision == job.series.revision]
        outcomes = dict(zip(current, self._run(first.route, current, earlier), strict=True))
        if self._stopping.is_set() and any(o.status is Status.FAILED for o in outcomes.values()):
            return False
        with self._database.begin() as session:
            # If any series has changed meanwhile, the choice among the others may be wrong too.
            stale = [
                job
                for job in current
                if session.get_one(Series, job.series_id).revision != job.revision
            ]
            for job in jobs:
                if job in stale or job not in current:
                    self._finish(session, job.id, SUPERSEDED)
                elif not stale:
                    self._finish(session, job.id, outcomes[job])
        return True

    def _rivals(self, job: Job) -> Select[Job]:
        """The jobs of which only one gives the route's result."""
        rivals = select(Job).join(Series).where(Job.route == job.route)
        if self._routes[job.route].series == "all":
            return rivals.where(Series.id == job.series_id)
        return rivals.where(Series.study_instance_uid == job.series.study_instance_uid)

    def _run(self, route: str, jobs: Sequence[Job], done: Job | None) -> list[Outcome]:
        offers = [
            Offer(
                paths=self._spool.files_of(job.series.series_instance_uid),
                out=self._spool.results_of(job.id),
                filter=RouteFilter(
                    self._routes[route].when, job.series.sender, date.fromtimestamp(job.created_at)
                ),
            )
            for job in jobs
        ]
        earlier = None
        if done and done.report:
            merit = done.merit if done.revision == done.series.revision else []
            earlier = Earlier(merit=merit, report=Reference(**done.report))
        outcomes = self._worker.choose(route, offers, earlier) if offers else []
        for offer, outcome in zip(offers, outcomes, strict=True):
            if outcome.files:
                for path in (*outcome.files.values(), offer.out, offer.out.parent):
                    sync(path)
        return outcomes

    def _finish(self, session: Session, job_id: int, outcome: Outcome) -> None:
        job = session.get_one(Job, job_id)
        route = self._routes[job.route]
        job.reason, job.stage_seconds = outcome.reason, outcome.stage_seconds
        job.failures += outcome.status is Status.FAILED
        if outcome.provisional and time.time() < job.created_at + route.wait_seconds:
            job.status, job.due_at = JobState.QUEUED, job.created_at + route.wait_seconds
            job.reason = "It waits for a better series of its study."
        elif outcome.status is Status.FAILED and job.failures < MAX_FAILURES:
            job.status = JobState.QUEUED
        else:
            job.status, job.finished_at = outcome.status, time.time()
        if job.status is Status.DONE:
            job.model, job.merit = outcome.model, outcome.merit
            job.report = outcome.report._asdict() if outcome.report else {}
            session.add_all(
                Delivery(
                    job_id=job_id,
                    peer=peer,
                    kind=kind,
                    path=str(path.relative_to(self._spool.root)),
                )
                for peer in dict.fromkeys(route.deliver_to)
                for kind, path in outcome.files.items()
            )
        else:
            shutil.rmtree(self._spool.results_of(job_id), ignore_errors=True)
        self._log(job)

    def _log(self, job: Job) -> None:
        uid, detail = job.series.series_instance_uid, job.reason
        if job.status is Status.DONE:
            detail = f"It took {sum(job.stage_seconds.values()):.1f} s."
        elif job.status is Status.REFUSED:
            detail = f"{job.reason} Its images are in {self._spool.folder_of(uid)}."
        level = logging.WARNING if job.failures or job.status is Status.REFUSED else logging.INFO
        logger.log(
            level, "Job %d, %s on series %r: %s. %s", job.id, job.route, uid, job.status, detail
        )
