"""Studies while they arrive, and the jobs that their series become once they are quiet."""

import logging
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from threading import Lock

from sqlalchemy import select
from sqlalchemy.orm import Session

from node.config import Route
from node.database import Database
from node.records import Job, Series
from node.spool import Spool
from pipelines.outcome import Status

logger = logging.getLogger(__name__)

# Beyond the quiet period. Some senders keep a connection open for ever.
OPEN_CONNECTION_SECONDS = 60
# A sender that was cut off is likely to come back with the rest.
BROKEN_CONNECTION_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Instance:
    study_uid: str
    series_uid: str
    instance_uid: str
    sender: str
    content: bytes  # a whole DICOM file
    unwanted: str | None = None  # why no route takes it


@dataclass
class Arrival:
    last_object_at: float = field(default_factory=time.monotonic)
    connections: set[Hashable] = field(default_factory=set)  # whose latest object was this study's
    changed: dict[str, bool] = field(default_factory=dict)  # for each series that is on record
    dropped: set[str] = field(default_factory=set)


class Intake:
    """The database learns that a series is arriving, and that it changed, before any file does.

    That is two commits for a series, not one for each slice. Only clocks are kept in memory
    alone: after a restart, the quiet period begins again.
    """

    def __init__(
        self, database: Database, spool: Spool, routes: Mapping[str, Route], quiet_seconds: float
    ) -> None:
        self._database = database
        self._spool = spool
        self._routes = routes
        self._quiet_seconds = quiet_seconds
        self._lock = Lock()
        with database.begin() as session:
            uids = session.scalars(select(Series.study_instance_uid).where(Series.arriving))
            self._studies = {uid: Arrival() for uid in uids}

    def accept(self, instance: Instance, connection: Hashable) -> None:
        """On return, an instance that a route may want survives a crash."""
        uid = instance.series_uid
        is_new = not (
            instance.unwanted or self._spool.holds(uid, instance.instance_uid, instance.content)
        )
        with self._lock:
            for other in self._studies.values():
                other.connections.discard(connection)
            study = self._studies.setdefault(instance.study_uid, Arrival())
            study.last_object_at = time.monotonic()
            study.connections.add(connection)
            if instance.unwanted and uid not in study.dropped:
                study.dropped.add(uid)
                logger.info("Dropping objects of series %r. %s", uid, instance.unwanted)
            elif not instance.unwanted and (
                uid not in study.changed or is_new > study.changed[uid]
            ):
                self._record(instance, is_new)
                study.changed[uid] = is_new
        if is_new:
            self._spool.store(uid, instance.instance_uid, instance.content)

    def hang_up(self, connection: Hashable, *, broken: bool = False) -> float:
        """Returns the seconds until the connection's last study will be quiet."""
        with self._lock:
            for study in self._studies.values():
                if connection in study.connections:
                    study.connections.remove(connection)
                    study.last_object_at += BROKEN_CONNECTION_SECONDS * broken
                    return max(self._quiet_at(study) - time.monotonic(), 0)
        return 0

    def queue_quiet_studies(self) -> bool:
        with self._lock:
            now = time.monotonic()
            quiet = [uid for uid, study in self._studies.items() if self._quiet_at(study) <= now]
            for uid in quiet:
                with self._database.begin() as session:
                    arrived = select(Series).filter_by(study_instance_uid=uid, arriving=True)
                    for series in session.scalars(arrived).all():
                        self._queue(session, series)
                del self._studies[uid]
        return bool(quiet)

    def _quiet_at(self, study: Arrival) -> float:
        patience = OPEN_CONNECTION_SECONDS if study.connections else 0
        return study.last_object_at + self._quiet_seconds + patience

    def _record(self, instance: Instance, is_new: bool) -> None:
        uid = instance.series_uid
        self._spool.make_room(uid)
        with self._database.begin() as session:
            series = session.scalar(select(Series).filter_by(series_instance_uid=uid))
            series = series or Series(series_instance_uid=uid, revision=0)
            series.study_instance_uid = instance.study_uid
            series.sender = instance.sender
            series.received_at = time.time()
            series.arriving = True
            series.revision += is_new
            session.add(series)

    def _queue(self, session: Session, series: Series) -> None:
        series.arriving = False
        # A PACS that forwards a study whenever it changes sends the series again for our results.
        handled = session.scalars(
            select(Job.route)
            .filter_by(series_id=series.id, revision=series.revision)
            .where(Job.status.not_in([Status.FAILED, Status.REFUSED]))
        ).all()
        for name, route in self._routes.items():
            if name in handled:
                uid = series.series_instance_uid
                logger.info("Series %r came again unchanged: no new %s job.", uid, name)
            else:
                job = Job(series=series, revision=series.revision, route=name)
                job.pipeline, job.priority = route.pipeline, route.priority
                session.add(job)
