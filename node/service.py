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
from node.records import Delivery, DeliveryState, Job, JobState
from node.retention import Retention
from node.sender import Sender
from node.spool import Spool
from node.sweeps import Sweep
from node.tls import tls_context
from node.worker import Worker

logger = logging.getLogger(__name__)

RETENTION_SECONDS = 5


@contextmanager
def running_node(config: Config) -> Iterator[Database]:
    """Enters once the models are loaded. What is unfinished at exit resumes at the next start."""
    node, routes = config.node, config.route_of
    with ExitStack() as parts:
        receiver = parts.enter_context(closing(Receiver(config)))
        spool = Spool(node.data_dir, node.min_free_gb * 10**9)
        parts.enter_context(spool.claim())
        database = open_database(spool.database)
        intake = Intake(database, spool, routes, node.quiet_seconds)
        worker = Worker(routes, node.device, node.job_seconds)
        tls = tls_context(config.tls, listening=False) if config.tls else None
        senders = {
            name: Sender(node.ae_title, peer, None if peer.tls is False else tls)
            for name, peer in config.peers.items()
            if peer.port
        }

        stopping = Event()
        threads = ThreadPoolExecutor(len(senders) + 5)
        scheduler = BackgroundScheduler(executors={"default": threads}, timezone=UTC)
        jobs = Jobs(database, spool, routes, config.peers, worker, stopping)
        quiet_sweep = Sweep(scheduler, "quiet studies", intake.queue_quiet_studies, stopping)
        job_sweep = Sweep(scheduler, "jobs", jobs.run_next, stopping)
        quiet_sweep.wakes.append(job_sweep)
        retention = Retention(database, spool, node.keep_days)
        Sweep(scheduler, "retention", retention.remove_next, stopping, RETENTION_SECONDS)
        for name, sender in senders.items():
            outbox = Outbox(database, spool, name, sender)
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
        waiting = select(Job.route).where(Job.status.in_(JobState)).distinct()
        for route in set(session.scalars(waiting)) - set(config.route_of):
            logger.warning("Jobs wait for %r, which is no longer a route.", route)
