"""Removing the files of finished studies. Their records stay."""

import logging
import time

from sqlalchemy import Select, delete, exists, select
from sqlalchemy.orm import Session, aliased

from node.database import Database
from node.records import OWED, AuditEntry, Delivery, DeliveryState, Holding, Job, JobState, Series
from node.spool import Spool
from pipelines.outcome import Status

logger = logging.getLogger(__name__)

DAY_SECONDS = 86400
# However full the disk: the slices that a refused series lacks may be on their way.
REFUSED_GRACE_SECONDS = 3600


class Retention:
    def __init__(self, database: Database, spool: Spool, keep_days: float) -> None:
        self._database = database
        self._spool = spool
        self._keep_seconds = keep_days * DAY_SECONDS

    def remove_next(self) -> bool:
        """The oldest study that is due. False if there is none."""
        early = self._spool.is_near_floor()
        # The transaction keeps any series of the study from starting to arrive meanwhile.
        with self._database.begin() as session:
            study = session.scalar(_finished_by(time.time() - (0 if early else self._keep_seconds)))
            if study is None:
                return False
            kept = select(Series).filter_by(study_instance_uid=study).where(_ON_DISK)
            for series in session.scalars(kept).all():
                self._remove(session, series, "to free the disk" if early else "after keep_days")
        return True

    def _remove(self, session: Session, series: Series, why: str) -> None:
        jobs = session.scalars(select(Job).filter_by(series_id=series.id)).all()
        self._spool.remove(series.series_instance_uid, [job.id for job in jobs])
        series.on_disk = False
        session.execute(delete(Holding).filter_by(series_id=series.id))
        session.add(AuditEntry(action="removed", series=series, detail=f"its files, {why}"))
        for delivery in (delivery for job in jobs for delivery in job.deliveries):
            if delivery.status == DeliveryState.PARKED:
                delivery.status = DeliveryState.EXPIRED
                what = f"{delivery.kind.upper()} for {delivery.peer}"
                session.add(AuditEntry.on(delivery.job, "expired", f"{what}. {delivery.reason}"))
                logger.warning("The parked %s of job %d has expired.", what, delivery.job_id)


# Not a comparison, so that SQLite finds the series by their study and not by this.
_ON_DISK = Series.on_disk.is_not(False)


def _finished_by(cutoff: float) -> Select[str]:
    """The study of the oldest series in which nothing has happened since, or is still to."""
    sibling = aliased(Series)
    busy_delivery = exists().where(
        Delivery.job_id == Job.id, Delivery.status.in_(OWED) | (Delivery.changed_at > cutoff)
    )
    awaits_slices = (
        Job.status.in_([Status.REFUSED, Status.FAILED])
        & (Job.revision == sibling.revision)
        & (Job.finished_at > time.time() - REFUSED_GRACE_SECONDS)
    )
    busy_job = exists().where(
        Job.series_id == sibling.id,
        Job.status.in_(JobState) | (Job.finished_at > cutoff) | awaits_slices | busy_delivery,
    )
    busy_study = exists().where(
        sibling.study_instance_uid == Series.study_instance_uid,
        sibling.arriving | (sibling.received_at > cutoff) | busy_job,
    )
    return (
        select(Series.study_instance_uid)
        .filter_by(on_disk=True)
        .where(Series.received_at <= cutoff, ~busy_study)
        .order_by(Series.received_at)
        .limit(1)
    )
