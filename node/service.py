"""The node: its parts, started and stopped in order."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC
from threading import Event

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy import select

from node.config import Config
from node.database import Database, open_database
from node.intake import Intake
from node.jobs import Jobs
from node.outbox import Outbox
from node.receiver import Receiver
from node.records import Delivery, DeliveryState
from node.sender import Sender
from node.spool import Spool
from node.sweeps import Sweep
from node.worker import Worker

logger = logging.getLogger(__name__)


@contextmanager
def running_node(config: Config) -> Iterator[Database]:
    """Enters once the models are loaded. What is unfinished at exit resumes at the next start."""
    node, routes = config.node, config.route_of
    with ExitStack() as parts:
        receiver = parts.enter_context(closing(Receiver(config)))
        spool = Spool(node.data_dir)
        parts.enter_context(spool.claim())
        database = open_database(spool.database)
        intake = Intake(database, spool, routes, node.quiet_seconds)
        worker = Worker(routes, node.device)
        senders = {n: Sender(node.ae_title, peer) for n, peer in config.peers.items() if peer.port}

        stopping = Event()
        threads = ThreadPoolExecutor(len(senders) + 4)
        scheduler = BackgroundScheduler(executors={"default": threads}, timezone=UTC)
        jobs = Jobs(database, spool, routes, worker, stopping)
        quiet_sweep = Sweep(scheduler, "quiet studies", intake.queue_quiet_studies, stopping)
        job_sweep = Sweep(scheduler, "jobs", jobs.run_next, stopping)
        quiet_sweep.wakes.append(job_sweep)
        for name, sender in senders.items():
            outbox = Outbox(database, spool.root, name, sender)
            job_sweep.wakes.append(Sweep(scheduler, f"peer {name}", outbox.send_due, stopping))

        @parts.callback
        def stop() -> None:
            stopping.set()
            worker.stop()
            for sender in senders.values():
                sender.interrupt()
            if scheduler.running:
                # Waiting inside `shutdown` would hold the lock that a sweep needs to wake another.
                scheduler.shutdown(wait=False)
                threads.shutdown(wait=True)

        parts.enter_context(receiver.serving(intake, quiet_sweep.wake))
        worker.start()
        scheduler.start()
        _warn_of_idle_parts(config, database, set(senders))
        logger.info("%s is ready on %s port %d.", node.ae_title, node.host, node.port)
        yield database


def _warn_of_idle_parts(config: Config, database: Database, destinations: set[str]) -> None:
    if config.web:
        logger.warning("This release has no web interface, so [web] has no effect.")
    with database.begin() as session:
        owed = select(Delivery.peer).filter_by(status=DeliveryState.PENDING).distinct()
        for peer in set(session.scalars(owed)) - destinations:
            logger.warning("Results wait for %r, which is no longer a peer with a port.", peer)
