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
from node.couriers import courier_for
from node.crew import Crew
from node.database import Database, open_database
from node.head_start import SILENCE_SECONDS
from node.intake import Intake
from node.outbox import BATCH, Outbox
from node.receiver import Receiver
from node.records import Delivery, DeliveryState, Job, JobState
from node.retention import Retention
from node.sender import ANSWER_SECONDS
from node.spool import Spool
from node.state import NodeState
from node.sweeps import Sweep
from node.web.console import Console
from node.web.decoder import Decoder
from node.web.monitoring import Monitoring
from node.web.qido import Qido
from node.web.routes import console_routes, dicomweb_routes
from node.web.server import WebServer
from node.web.stow import Stow
from node.web.wado import Wado
from node.worker import START_SECONDS

logger = logging.getLogger(__name__)

RETENTION_SECONDS = 5
DELIVERY_SECONDS = BATCH * ANSWER_SECONDS


@contextmanager
def running_node(config: Config) -> Iterator[Database]:
    """Enters once the models are loaded. What is unfinished at exit resumes at the next start."""
    node, routes = config.node, config.route_of
    with ExitStack() as parts:
        receiver = parts.enter_context(closing(Receiver(config)))
        web = parts.enter_context(closing(WebServer(config.web))) if config.web else None
        spool = Spool(node.data_dir, node.floor_bytes)
        parts.enter_context(spool.claim())
        database = open_database(spool.database)
        intake = Intake(database, spool, routes, node.quiet_seconds)
        senders = {n: courier_for(n, config) for n, p in config.peers.items() if p.takes_results}

        stopping = Event()
        crew = Crew(config, database, spool, intake, stopping)
        threads = ThreadPoolExecutor(len(senders) + len(crew.steps) + 4)
        scheduler = BackgroundScheduler(executors={"default": threads}, timezone=UTC)
        quiet_sweep = Sweep(scheduler, "quiet studies", intake.queue_quiet_studies, stopping)
        longest = START_SECONDS + (len(routes) + 1) * node.job_seconds
        job_sweeps = [
            Sweep(
                scheduler, f"jobs of worker {number}", step, stopping, longest_step_seconds=longest
            )
            for number, step in enumerate(crew.steps, start=1)
        ]
        quiet_sweep.wakes += job_sweeps
        intake.on_more_to_read = job_sweeps[0].wake
        retention = Retention(database, spool, node.keep_days)
        tidying = Sweep(
            scheduler, "retention", retention.remove_next, stopping, RETENTION_SECONDS, 600
        )
        peer_sweeps = [
            Sweep(
                scheduler,
                f"peer {name}",
                Outbox(database, spool, name, sender).send_due,
                stopping,
                longest_step_seconds=DELIVERY_SECONDS,
            )
            for name, sender in senders.items()
        ]
        for sweep in job_sweeps:
            sweep.wakes += peer_sweeps

        @parts.callback
        def stop() -> None:
            stopping.set()
            crew.stop()
            for sender in senders.values():
                sender.interrupt()
            if scheduler.running:
                # Waiting inside `shutdown` would hold the lock that a sweep needs to wake another.
                scheduler.shutdown(wait=False)
                threads.shutdown(wait=True)

        def on_hang_up(seconds_to_quiet: float) -> None:
            quiet_sweep.wake(seconds_to_quiet)
            job_sweeps[0].wake(SILENCE_SECONDS)

        parts.enter_context(receiver.serving(intake, on_hang_up))
        if web:
            wado = Wado(database, spool, parts.enter_context(closing(Decoder())))
            stow = Stow(config, spool, intake, on_hang_up)
            sweeps = [quiet_sweep, *job_sweeps, tidying, *peer_sweeps]
            state = NodeState(
                config=config, database=database, spool=spool, crew=crew, sweeps=sweeps
            )
            pages = console_routes(Console(state), Monitoring(state))
            parts.enter_context(
                web.serving(pages + dicomweb_routes(Qido(database, spool), wado, stow))
            )
        crew.start()
        scheduler.start()
        _warn_of_idle_parts(config, database, set(senders))
        if config.web:
            logger.info("The console is on %s port %d.", config.web.host, config.web.port)
        logger.info("%s is ready on %s port %d.", node.ae_title, node.host, node.port)
        yield database


def _warn_of_idle_parts(config: Config, database: Database, destinations: set[str]) -> None:
    with database.begin() as session:
        owed = select(Delivery.peer).filter_by(status=DeliveryState.PENDING).distinct()
        for peer in set(session.scalars(owed)) - destinations:
            logger.warning("Results wait for %r, which no longer takes results.", peer)
        waiting = select(Job.route).where(Job.status.in_(JobState)).distinct()
        for route in set(session.scalars(waiting)) - set(config.route_of):
            logger.warning("Jobs wait for %r, which is no longer a route.", route)
