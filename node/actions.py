"""What an administrator can do to a job. Each changes the database alone; the node then acts."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.errors import HilumError
from node.config import Config
from node.database import Database
from node.records import (
    REJECTION_NOTE,
    AuditEntry,
    Delivery,
    DeliveryState,
    Job,
    JobState,
    Revoked,
)
from node.search import get_job
from node.spool import Spool
from node.withdrawal import cancel_unsent, hold_unchecked, withdraw
from pipelines.outcome import Status


class Administrator:
    """Each method returns the ID of the job to look at next, or raises `HilumError`."""

    def __init__(self, config: Config, database: Database, name: str) -> None:
        self._config = config
        self._database = database
        self._spool = Spool(config.node.data_dir)
        self._name = name

    def retry(self, job_id: int) -> int:
        with self._changing(job_id, "retry") as (session, job):
            series = job.series
            if job.status in (*JobState, Status.DONE):
                raise HilumError(f"Job {job_id} is {job.status}. Cancel or withdraw it first.")
            if not self._spool.files_of(series.series_instance_uid):
                raise HilumError(f"The images of job {job_id} are not here. Send them again.")
            if not (route := self._config.route_of.get(job.route)):
                raise HilumError(f"The route {job.route!r} is no longer in the configuration.")
            waiting = select(Job.id).filter_by(series_id=series.id, route=job.route)
            if other := session.scalar(waiting.where(Job.status.in_(JobState))):
                raise HilumError(f"Job {other} is already waiting to run that series.")
            # Until now, a withdrawn result has kept its series from giving another.
            job.merit, job.fingerprint = [], b""
            new = Job(series=series, revision=series.revision, route=job.route)
            new.pipeline, new.priority = route.pipeline, job.priority
            session.add(new)
        return new.id

    def cancel(self, job_id: int) -> int:
        with self._changing(job_id, "cancel") as (session, job):
            reason = "An administrator cancelled it."
            if job.status in list(JobState):
                job.status, job.reason, job.finished_at = Revoked.CANCELLED, reason, time.time()
                hold_unchecked(session, job)
            elif not cancel_unsent(job, reason):
                raise HilumError(f"Job {job_id} is {job.status}, and has nothing left to send.")
        return job_id

    def release(self, job_id: int) -> int:
        with self._changing(job_id, "release") as (_, job):
            if not (held := [d for d in job.deliveries if d.status == DeliveryState.HELD]):
                raise HilumError(f"Job {job_id} holds nothing.")
            for delivery in held:
                delivery.status, delivery.reason = DeliveryState.PENDING, None
        return job_id

    def resend(self, job_id: int, peer: str | None = None) -> int:
        """The same objects under the same UIDs. Of a withdrawn job, only its rejection notes."""
        with self._changing(job_id, "resend", peer or "") as (_, job):
            chosen = [
                delivery
                for delivery in job.deliveries
                if peer in (None, delivery.peer)
                and delivery.status != DeliveryState.HELD
                and (delivery.kind == REJECTION_NOTE) == (job.status == Revoked.WITHDRAWN)
            ]
            if not chosen:
                raise HilumError(f"Job {job_id} has nothing to send again to {peer or 'any peer'}.")
            for delivery in chosen:
                self._send_again(delivery)
        return job_id

    def withdraw(self, job_id: int) -> int:
        with self._database.begin() as session:
            job = get_job(session, job_id)
            if job.status == Revoked.WITHDRAWN or not job.deliveries:
                raise HilumError(f"Job {job_id} is {job.status}, so it has no result to withdraw.")
            withdraw(session, job, self._config.peers, "An administrator withdrew it.", self._name)
        return job_id

    def withdraw_model(self, model: str) -> list[int]:
        with self._database.begin() as session:
            standing = select(Job.id, Job.model).filter_by(status=Status.DONE)
            models = dict(session.execute(standing.order_by(Job.id)).all())
        if model not in models.values():
            known = ", ".join(map(repr, dict.fromkeys(models.values()))) or "none"
            raise HilumError(f"No result of {model!r} stands. Those that do are of: {known}.")
        return [self.withdraw(job_id) for job_id, its in models.items() if its == model]

    def _send_again(self, delivery: Delivery) -> None:
        if delivery.kind == REJECTION_NOTE:
            delivery.job.series.on_disk = True
        elif not (self._spool.root / delivery.path).exists():
            raise HilumError(f"Retention has removed the results of job {delivery.job_id}.")
        delivery.status, delivery.reason = DeliveryState.PENDING, None
        delivery.failures, delivery.due_at = 0, time.time()

    @contextmanager
    def _changing(
        self, job_id: int, action: str, detail: str = ""
    ) -> Iterator[tuple[Session, Job]]:
        with self._database.begin() as session:
            job = get_job(session, job_id)
            yield session, job
            session.add(AuditEntry.on(job, action, detail, self._name))
