"""What is owed to one peer, tried until the peer has it."""

import logging
import time
from pathlib import Path

from sqlalchemy import select

from node.database import Database
from node.records import Delivery, DeliveryState
from node.sender import Sender

logger = logging.getLogger(__name__)

MAX_DELAY_SECONDS = 60
BATCH = 32


def retry_delay_seconds(failures: int) -> float:
    return min(2.0 ** min(failures - 1, 16), MAX_DELAY_SECONDS)


class Outbox:
    def __init__(self, database: Database, root: Path, peer: str, sender: Sender) -> None:
        self._database = database
        self._root = root
        self._peer = peer
        self._sender = sender

    def send_due(self) -> bool:
        """False if nothing was due. Only one thread may call this."""
        with self._database.begin() as session:
            due = session.scalars(
                select(Delivery)
                .filter_by(peer=self._peer, status=DeliveryState.PENDING)
                .where(Delivery.due_at <= time.time())
                .order_by(Delivery.failures, Delivery.id)
                .limit(BATCH)
            )
            ids = {self._root / delivery.path: delivery.id for delivery in due}
        for path, problem in self._sender.send(list(ids)):
            self._record(ids[path], problem)
        return bool(ids)

    def _record(self, delivery_id: int, problem: str | None) -> None:
        with self._database.begin() as session:
            delivery = session.get_one(Delivery, delivery_id)
            what = f"The {delivery.kind.upper()} of job {delivery.job_id}"
            if problem is None:
                delivery.status, delivery.stored_at = DeliveryState.STORED, time.time()
                logger.info("%s is stored in %s.", what, self._peer)
            else:
                delivery.failures += 1
                delivery.due_at = time.time() + retry_delay_seconds(delivery.failures)
                if problem != delivery.reason:
                    logger.warning("%s waits for %s. %s", what, self._peer, problem)
            delivery.reason = problem
