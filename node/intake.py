"""Studies while they arrive, and the jobs that their series become once they are quiet."""

import errno
import logging
import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from dicom_io import series as reading
from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.identity import Identity, contradict, identity_of
from node.arrivals import Arrival, ArrivingSeries
from node.config import Route
from node.database import Database
from node.holdings import hold_source
from node.instances import Instance
from node.records import BACKFILL_PRIORITY, AuditEntry, Backfill, Holding, Job, Series
from node.spool import Spool
from pipelines.outcome import Status

logger = logging.getLogger(__name__)

FILES_WORTH_READING = 64


class Intake:
    """The database learns that a series is arriving, and that it changed, before any file does.

    That is a few commits for a series, not one for each slice. Only clocks are kept in memory
    alone: after a restart, the quiet period begins again.
    """

    def __init__(
        self, database: Database, spool: Spool, routes: Mapping[str, Route], quiet_seconds: float
    ) -> None:
        self._database = database
        self._spool = spool
        self._routes = routes
        self._quiet_seconds = quiet_seconds
        self.on_more_to_read: Callable[[], None] = lambda: None
        self._lock = Lock()
        self._studies: dict[str, Arrival] = {}
        self._latest: dict[Hashable, Arrival] = {}  # the study that each connection sent last
        with database.begin() as session:
            for series in session.scalars(select(Series).filter_by(arriving=True)):
                study = self._studies.setdefault(series.study_instance_uid, Arrival())
                study.broken |= series.cut_off

    def accept(self, instance: Instance, connection: Hashable) -> None:
        """On return, an instance that a route may want survives a crash.

        Raises `Refusal` for one that must not come again, and else for one that should.
        """
        if instance.is_our_result:
            return
        study, series = self._arrive(instance, connection)
        try:
            if not self._drop(instance, series):
                self._keep(instance, series)
        except (OSError, OperationalError):
            study.turned_away.add(instance.instance_uid)
            raise
        study.turned_away.discard(instance.instance_uid)
        # Several senders at once leave no core free for it.
        if (
            len(study.connections) == 1
            and series.sent
            and len(series.sent) % FILES_WORTH_READING == 0
        ):
            self.on_more_to_read()

    def turn_away(self, instance: Instance, connection: Hashable) -> None:
        """It could not be written, and its sender is told to try again."""
        self._arrive(instance, connection)[0].turned_away.add(instance.instance_uid)

    def is_sending(self, connection: Hashable) -> None:
        """A part of an object has come. It is most likely one more of the same study."""
        if study := self._latest.get(connection):
            study.last_object_at = time.monotonic()

    def hang_up(self, connection: Hashable, *, broken: bool = False) -> float:
        """Returns the seconds until the connection's last study will be quiet."""
        with self._lock:
            for study in self._studies.values():
                if connection in study.connections:
                    study.connections.remove(connection)
                    study.broken |= broken
                    if not (study.broken or study.connections or study.turned_away):
                        self._record_good_order(study)
            last = self._latest.pop(connection, None)
            return max(last.quiet_at(self._quiet_seconds) - time.monotonic(), 0) if last else 0

    def next_to_be_quiet(self) -> tuple[str, Arrival, dict[str, list[str]]] | None:
        """Of the studies with anything new: its UID, it, and the senders of each new series."""
        with self._lock:
            for name, study in sorted(self._studies.items(), key=lambda it: it[1].quiet_at(0)):
                if new := {uid: sorted(s.senders) for uid, s in study.series.items() if s.changed}:
                    return name, study, new
        return None

    def queue_quiet_studies(self) -> bool:
        with self._lock:
            now = time.monotonic()
            quiet = {
                uid: study
                for uid, study in self._studies.items()
                if study.quiet_at(self._quiet_seconds) <= now
            }
            for uid, study in quiet.items():
                for series_uid, arrived in study.series.items():
                    self._remove_misfiled(series_uid, arrived)
                with self._database.begin() as session:
                    ended = select(Series).filter_by(study_instance_uid=uid, arriving=True)
                    for series in session.scalars(ended).all():
                        self._queue(session, series, study.series.get(series.series_instance_uid))
                del self._studies[uid]
        return bool(quiet)

    def _arrive(self, instance: Instance, connection: Hashable) -> tuple[Arrival, ArrivingSeries]:
        with self._lock:
            study = self._latest[connection] = self._studies.setdefault(
                instance.study_uid, Arrival()
            )
            study.last_object_at, study.broken = time.monotonic(), False
            study.connections.add(connection)
            return study, study.series.setdefault(instance.series_uid, ArrivingSeries())

    def _drop(self, instance: Instance, series: ArrivingSeries) -> bool:
        """A series that was wanted once is kept whoever sends it, since it may be a correction."""
        if not instance.unwanted:
            return False
        uid = instance.series_uid
        with self._lock:
            if not (series.dropped or series.senders):
                with self._database.begin() as session:
                    if session.scalar(select(Series.revision).filter_by(series_instance_uid=uid)):
                        return instance.too_large
                    self._record(session, instance, "dropped")
                logger.info("Dropping objects of series %r. %s", uid, instance.unwanted)
                series.dropped = instance.unwanted
            return bool(series.dropped) or instance.too_large

    def _keep(self, instance: Instance, series: ArrivingSeries) -> None:
        uid = instance.series_uid
        if self._spool.is_below_floor():
            raise OSError(errno.ENOSPC, "The disk has less room than node.min_free_gb")
        with self._lock:
            # From this commit on, retention leaves the series alone.
            known = instance.sender in series.senders
            if not known or contradict(series.identity, instance.identity):
                with self._database.begin() as session:
                    row = self._record(session, instance, "received")
                    row.cut_off = row.on_disk = True
                    hold_source(session, row)
                self._spool.make_room(uid)
                series.files, series.cut_off = len(self._spool.files_of(uid)), True
                series.senders.add(instance.sender)
                series.identity = instance.identity
        path = self._spool.path_of(uid, instance.instance_uid)
        series.sent.add(path)
        exists = path.exists()
        if exists and self._spool.holds(path, instance.content):
            return
        with self._lock:
            # One more than the reader takes, so that it refuses the series and not a part of it.
            if not exists and series.files > reading.MOST_SLICES:
                raise Refusal(f"Its series has over {reading.MOST_SLICES:,} slices.")
            if not series.changed:
                with self._database.begin() as session:
                    revised = update(Series).values(revision=Series.revision + 1)
                    session.execute(revised.filter_by(series_instance_uid=uid))
                series.changed = True
            if exists and not series.corrected_to and _is_anothers(path, instance.identity):
                series.corrected_to = instance.identity
            series.files += not exists
        self._spool.store(path, instance.content)

    def _remove_misfiled(self, uid: str, series: ArrivingSeries) -> None:
        """A copy with a corrected patient or study supersedes the whole of the old one."""
        if series.corrected_to:
            for path in set(self._spool.files_of(uid)) - series.sent:
                if _is_anothers(path, series.corrected_to):
                    path.unlink()

    def _record(self, session: Session, instance: Instance, action: str) -> Series:
        uid = instance.series_uid
        series = session.scalar(select(Series).filter_by(series_instance_uid=uid))
        series = series or Series(series_instance_uid=uid, revision=0)
        senders = [*series.senders, instance.sender] if series.revision else [instance.sender]
        series.sender = "\\".join(dict.fromkeys(senders))
        series.study_instance_uid, series.attributes = instance.study_uid, instance.attributes
        series.patient_id = instance.attributes.get("PatientID", "")
        series.accession_number = instance.attributes.get("AccessionNumber", "")
        series.received_at, series.arriving = time.time(), True
        detail = f"from {instance.address}, in study {instance.study_uid}"
        session.add(AuditEntry(actor=instance.sender, action=action, series=series, detail=detail))
        return series

    def _record_good_order(self, study: Arrival) -> None:
        if uids := [uid for uid, series in study.series.items() if series.cut_off]:
            # If this fails, a restart only waits a little longer.
            with suppress(OperationalError), self._database.begin() as session:
                ended = update(Series).where(Series.series_instance_uid.in_(uids))
                session.execute(ended.values(cut_off=False))
            for uid in uids:
                study.series[uid].cut_off = False

    def _queue(self, session: Session, series: Series, arrived: ArrivingSeries | None) -> None:
        series.arriving, count = False, len(self._spool.files_of(series.series_instance_uid))
        own = update(Holding).filter_by(series_id=series.id, job_id=None)
        session.execute(own.values(instances=count))
        jobs = session.scalars(
            select(Job).filter_by(series_id=series.id, revision=series.revision)
        ).all()
        if not series.revision:
            if not jobs:  # on record, so that a search for the study finds why nothing came
                job = Job(series=series, revision=0, route="", pipeline="", status=Status.SKIPPED)
                job.reason = (arrived and arrived.dropped) or "No route wants the series."
                job.finished_at = time.time()
                session.add(job)
            return
        # A PACS that forwards a study whenever it changes sends the series again for our results.
        handled = {job.route for job in jobs if job.status not in (Status.FAILED, Status.REFUSED)}
        if backfill := Backfill.of(series, session):
            wish = "to deliver" if backfill.deliver else "to hold"
            session.add(AuditEntry(actor=backfill.user, action="pull", series=series, detail=wish))
        for name, route in self._routes.items():
            if name in handled or not series.on_disk:
                uid = series.series_instance_uid
                logger.info("Series %r came again unchanged: no new %s job.", uid, name)
            else:
                job = Job(series=series, revision=series.revision, route=name)
                job.pipeline, job.priority = route.pipeline, route.priority
                job.priority += BACKFILL_PRIORITY if backfill else 0
                session.add(job)


def _is_anothers(path: Path, identity: Identity) -> bool:
    with suppress(Refusal):
        return contradict(identity, identity_of(read_header(path)))
    return False
