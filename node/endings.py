"""What becomes of a job, once the worker has answered."""

import logging
import shutil
import time
from collections.abc import Mapping

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.identity import contradict, identity_in
from node.config import Peer, Route
from node.metrics import OUTCOMES, STAGE_SECONDS
from node.records import AuditEntry, DeliveryState, Job, JobState
from node.results import queue_results
from node.spool import Spool
from node.withdrawal import cancel_unsent, hold_unchecked
from pipelines.outcome import Outcome, Status

logger = logging.getLogger(__name__)

MAX_FAILURES = 3
REVERTED = "It is held: its series is back under a patient or study that a correction had replaced."


def finish(
    session: Session,
    job: Job,
    outcome: Outcome,
    replaced: Job | None,
    route: Route,
    peers: Mapping[str, Peer],
    spool: Spool,
) -> None:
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
        _keep_result(session, job, outcome, route, peers, spool)
        _hold_if_reverted(session, job)
        if replaced and replaced.status == Status.DONE:
            replaced.reason = f"The result of job {job.id} replaces this one."
            cancel_unsent(replaced, replaced.reason)
            session.add(AuditEntry.on(replaced, "replaced", f"by job {job.id}"))
    else:
        shutil.rmtree(spool.results_of(job.id), ignore_errors=True)
    if job.status is Status.FAILED:
        hold_unchecked(session, job)
    if job.status in (Status.REFUSED, Status.FAILED):
        session.add(AuditEntry.on(job, job.status, job.reason or ""))
    if job.finished_at:
        OUTCOMES.labels(job.route, job.status).inc()
        for stage, seconds in job.stage_seconds.items():
            STAGE_SECONDS.labels(job.route, stage).observe(seconds)
    detail = job.reason or f"It took {sum(job.stage_seconds.values()):.1f} s."
    level = logging.WARNING if job.failures or job.status is Status.REFUSED else logging.INFO
    uid = job.series.series_instance_uid
    logger.log(level, "Job %d, %s on series %r: %s. %s", job.id, job.route, uid, job.status, detail)


def _keep_result(
    session: Session,
    job: Job,
    outcome: Outcome,
    route: Route,
    peers: Mapping[str, Peer],
    spool: Spool,
) -> None:
    job.model, job.merit, job.fingerprint = outcome.model, outcome.merit, outcome.fingerprint
    queue_results(session, job, outcome.files, route, peers, spool)
    session.add(AuditEntry.on(job, "ran", f"{job.model}, weights {outcome.weights_sha256[:16]}"))


def _hold_if_reverted(session: Session, job: Job) -> None:
    """Only a person can tell a correction that is undone from a stale copy of the scanner's."""
    filings = session.scalars(
        select(Job.filing).filter_by(series_id=job.series_id).order_by(Job.finished_at)
    )
    own = identity_in(job.filing)
    agreeing = [not contradict(own, identity_in(filing)) for filing in filings if filing]
    if True in agreeing[:-1] and False in agreeing[agreeing.index(True) :]:
        job.reason = REVERTED
        session.add(AuditEntry.on(job, "held", REVERTED))
        for delivery in job.deliveries:
            delivery.status = DeliveryState.HELD
