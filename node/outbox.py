"""What is owed to one peer, tried until the peer has it."""

import logging
import time
from pathlib import Path

from sqlalchemy import Select, exists, select
from sqlalchemy.orm import aliased

from node.database import Database
from node.records import REJECTION_NOTE, AuditEntry, Delivery, DeliveryState, Job, JobState, Series
from node.sender import Courier, Problem, Trouble
from node.spool import Spool
from node.withdrawal import write_rejection_note

logger = logging.getLogger(__name__)

BATCH = 32
# An object that fails this often, each time after the peer has taken another, is itself the cause.
MOST_STRIKES = 10


def retry_delay_seconds(failures: int, longest_seconds: float) -> float:
    return min(2.0 ** min(failures - 1, 20), longest_seconds)


class Outbox:
    def __init__(self, database: Database, spool: Spool, name: str, sender: Courier) -> None:
        self._database = database
        self._spool = spool
        self._name = name
        self._sender = sender
        # While the peer itself is away, all that is owed to it waits together.
        self._absences, self._paused_until = 0, 0.0
        self._had_it: dict[int, bool] = {}
        self._stored = 0
        self._strikes: dict[int, set[int]] = {}  # the values of `_stored` at each one's failures

    def send_due(self) -> bool:
        """False if nothing was due. Only one thread may call this."""
        if time.monotonic() < self._paused_until:
            return False
        with self._database.begin() as session:
            due = self._free_to_go().where(Delivery.due_at <= time.time())
            batch = session.scalars(due.order_by(Delivery.id).limit(BATCH)).all()
            for delivery in batch:
                if delivery.kind == REJECTION_NOTE:
                    write_rejection_note(delivery, self._spool)
        ids = {self._spool.root / delivery.path: delivery.id for delivery in batch}
        self._had_it = {delivery.id: delivery.peer_may_have_it for delivery in batch}

        def claim(path: Path) -> bool:
            with self._database.begin() as session:
                delivery = session.scalar(self._free_to_go().where(Delivery.id == ids[path]))
                if delivery:
                    delivery.peer_may_have_it = True
            return delivery is not None

        away = False
        for path, problem in self._sender.send(list(ids), claim):
            self._record(ids[path], problem)
            away |= bool(problem and problem.trouble is Trouble.AWAY)
        if ids:
            self._absences = self._absences + 1 if away else 0
            self._paused_until = time.monotonic() + away * self._delay_seconds(self._absences)
        return bool(ids)

    def _free_to_go(self) -> Select[Delivery]:
        """A result stays while its series comes again, until a job has seen what that changed."""
        later = aliased(Job)
        in_doubt = Series.arriving | exists().where(
            later.series_id == Series.id, later.route == Job.route, later.status.in_(JobState)
        )
        return (
            select(Delivery)
            .filter_by(peer=self._name, status=DeliveryState.PENDING)
            .join(Delivery.job)
            .join(Job.series)
            .where(~in_doubt | (Delivery.kind == REJECTION_NOTE))
        )

    def _delay_seconds(self, failures: int) -> float:
        return retry_delay_seconds(failures, self._sender.peer.max_retry_seconds)

    def _record(self, delivery_id: int, problem: Problem | None) -> None:
        with self._database.begin() as session:
            delivery = session.get_one(Delivery, delivery_id)
            what = f"The {delivery.kind.upper()} of job {delivery.job_id}"
            where = f"{delivery.kind.upper()} {delivery.uids.get('instance')} in {self._name}"
            strikes = self._strikes.pop(delivery_id, set())
            if problem is None:
                self._stored += 1
                delivery.status, delivery.stored_at = DeliveryState.STORED, time.time()
                delivery.reason = None
                session.add(AuditEntry.on(delivery.job, "stored", where))
                logger.info("%s is stored in %s.", what, self._name)
                return
            if delivery.status != DeliveryState.PENDING:  # cancelled meanwhile
                return
            delivery.failures += 1
            if problem.trouble is not Trouble.UNANSWERED:
                delivery.peer_may_have_it = self._had_it[delivery_id]
            if problem.trouble in (Trouble.UNANSWERED, Trouble.DOUBTFUL):
                strikes.add(self._stored)
            if 0 < len(strikes) <= MOST_STRIKES:
                self._strikes[delivery_id] = strikes
            if problem.trouble is Trouble.PERMANENT or len(strikes) > MOST_STRIKES:
                delivery.status = DeliveryState.PARKED
                session.add(AuditEntry.on(delivery.job, "parked", f"{where}. {problem.reason}"))
                logger.warning("%s is parked for %s. %s", what, self._name, problem.reason)
            elif problem.reason != delivery.reason:
                logger.warning("%s waits for %s. %s", what, self._name, problem.reason)
            if problem.trouble is not Trouble.AWAY:
                delivery.due_at = time.time() + self._delay_seconds(delivery.failures)
            delivery.reason = problem.reason
