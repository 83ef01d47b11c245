"""Series while they arrive, and the jobs that they become once they are quiet."""

import logging
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from threading import Lock

from sqlalchemy import select
from sqlalchemy.orm import Session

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


class Intake:
    """The database learns that a series is arriving, and that it changed, before any file does.

    That is two commits for a series, not one for each slice. Only clocks are kept in memory
    alone: after a restart, the quiet period begins again.
    """

    def __init__(
        self, database: Database, spool: Spool, pipelines: Iterable[str], quiet_seconds: float
    ) -> None:
        self._database = database
        self._spool = spool
        self._pipelines = list(pipelines)
        self._quiet_seconds = quiet_seconds
        self._lock = Lock()
        self._sending: dict[Hashable, str] = {}  # each open connection's latest series
        self._changed: set[str] = set()
        with database.begin() as session:
            uids = session.scalars(select(Series.series_instance_uid).where(Series.arriving))
            self._last_slice_at = dict.fromkeys(uids, time.monotonic())

    def accept(self, instance: Instance, connection: Hashable) -> None:
        """On return, the instance survives a crash."""
        uid = instance.series_uid
        is_new = not self._spool.holds(uid, instance.instance_uid, instance.content)
        with self._lock:
            if uid not in self._last_slice_at or (is_new and uid not in self._changed):
                self._record(instance, is_new)
            self._last_slice_at[uid] = time.monotonic()
            self._sending[connection] = uid
        if is_new:
            self._spool.store(uid, instance.instance_uid, instance.content)

    def hang_up(self, connection: Hashable, *, broken: bool = False) -> float:
        """Returns the seconds until the connection's last series will be quiet."""
        with self._lock:
            uid = self._sending.pop(connection, "")
            if broken and uid:
                self._last_slice_at[uid] += BROKEN_CONNECTION_SECONDS
            return max(self._last_slice_at.get(uid, 0) + self._quiet_seconds - time.monotonic(), 0)

    def queue_quiet_series(self) -> bool:
        with self._lock:
            quiet_since = time.monotonic() - self._quiet_seconds
            quiet = [
                uid
                for uid, last_slice_at in self._last_slice_at.items()
                if last_slice_at + OPEN_CONNECTION_SECONDS * (uid in self._sending.values())
                <= quiet_since
            ]
            for uid in quiet:
                with self._database.begin() as session:
                    self._queue(session, uid)
                del self._last_slice_at[uid]
                self._changed.discard(uid)
                self._sending = {c: other for c, other in self._sending.items() if other != uid}
        return bool(quiet)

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
        if is_new:
            self._changed.add(uid)

    def _queue(self, session: Session, uid: str) -> None:
        series = session.scalars(select(Series).filter_by(series_instance_uid=uid)).one()
        series.arriving = False
        # A PACS that forwards a study whenever it changes sends the series again for our results.
        handled = session.scalars(
            select(Job.pipeline)
            .filter_by(series_id=series.id, revision=series.revision)
            .where(Job.status.not_in([Status.FAILED, Status.REFUSED]))
        ).all()
        for pipeline in self._pipelines:
            if pipeline in handled:
                logger.info("Series %r came again unchanged: no new %s job.", uid, pipeline)
            else:
                session.add(Job(series=series, revision=series.revision, pipeline=pipeline))
