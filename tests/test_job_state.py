"""Intake, jobs and the outbox on a real database, driven step by step."""

import os
import random
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from dicom_io.errors import HilumError
from node.config import Route
from node.database import open_database
from node.intake import Instance, Intake
from node.jobs import Jobs
from node.outbox import retry_delay_seconds
from node.records import Delivery, Job, Record
from node.spool import Spool
from pipelines.outcome import Outcome, Status

CONNECTION = "a connection"


class ListingWorker:
    """Its result is the content of the files that it was given."""

    def __init__(self):
        self.meanwhile = lambda: None

    def choose(self, route, offers, earlier):
        contents = [b" ".join(sorted(path.read_bytes() for path in o.paths)) for o in offers]
        if failure := self.meanwhile():
            return [failure] * len(offers)
        for offer, content in zip(offers, contents, strict=True):
            offer.out.mkdir(exist_ok=True)
            (offer.out / "seg").write_bytes(content)
        return [Outcome(status=Status.DONE, files={"seg": offer.out / "seg"}) for offer in offers]


class Parts:
    def __init__(self, spool):
        self.spool, self.worker = spool, ListingWorker()
        self.database = open_database(spool.database)
        self.restart()

    def restart(self, **more):
        routes = {"liver": Route(pipeline="liver", deliver_to=["pacs"])} | more
        self.intake = Intake(self.database, self.spool, routes, quiet_seconds=0)
        self.jobs = Jobs(self.database, self.spool, routes, self.worker, threading.Event())

    def send(self, series, instance, content):
        self.intake.accept(
            Instance(
                study_uid="1", series_uid=series, instance_uid=instance, sender="A", content=content
            ),
            CONNECTION,
        )

    def settle(self):
        self.intake.hang_up(CONNECTION)
        self.intake.queue_quiet_studies()
        while self.jobs.run_next():
            pass

    def all(self, table):
        with self.database.begin() as session:
            return session.scalars(select(table).order_by(table.id)).all()


@pytest.fixture
def parts(tmp_path):
    spool = Spool(tmp_path / "data")
    with spool.claim():
        yield Parts(spool)


@pytest.mark.parametrize("seed", range(15))
def test_whatever_the_order_of_events_each_series_ends_with_a_result_of_all_its_slices(parts, seed):
    rng, sent = random.Random(seed), {}

    def send():
        series, instance = rng.choice("ab"), rng.choice("123")
        sent.setdefault(series, {})[instance] = f"{series}{instance}v{rng.randrange(2)}".encode()
        parts.send(series, instance, sent[series][instance])

    parts.worker.meanwhile = lambda: send() if rng.random() < 0.3 else None
    events = [
        send,
        send,
        parts.restart,
        lambda: parts.intake.hang_up(CONNECTION),
        lambda: parts.intake.queue_quiet_studies(),
        lambda: parts.jobs.run_next(),
    ]
    for _ in range(60):
        rng.choice(events)()
    parts.worker.meanwhile = lambda: None
    parts.settle()

    jobs = parts.all(Job)
    done = [job for job in jobs if job.status == "done"]
    assert {job.status for job in jobs} <= {"done", "skipped"}
    assert len({(job.series_id, job.revision) for job in done}) == len(done)
    assert [delivery.job_id for delivery in parts.all(Delivery)] == [job.id for job in done]
    for series, instances in sent.items():
        last = [job for job in done if job.series.series_instance_uid == series][-1]
        result = (parts.spool.results_of(last.id) / "seg").read_bytes()
        assert result.split() == sorted(instances.values())


def test_no_job_is_made_while_the_sender_is_still_connected(parts):
    parts.send("a", "1", b"x")
    assert not parts.intake.queue_quiet_studies()
    parts.intake.hang_up(CONNECTION)
    assert parts.intake.queue_quiet_studies()


@pytest.mark.parametrize(("broken", "seconds"), [(False, 60), (True, 20)])
def test_an_open_or_broken_connection_delays_a_job_but_not_for_ever(
    parts, monkeypatch, broken, seconds
):
    parts.send("a", "1", b"x")
    if broken:
        parts.intake.hang_up(CONNECTION, broken=True)
    now = time.monotonic()
    for later, queued in ((seconds - 5, False), (seconds + 1, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert parts.intake.queue_quiet_studies() == queued


def test_a_series_sent_again_unchanged_makes_no_second_job(parts):
    for _ in range(2):
        parts.send("a", "1", b"x")
        parts.settle()
    assert len(parts.all(Job)) == 1


def test_a_job_fails_after_three_tries_and_sending_again_tries_anew(parts):
    parts.worker.meanwhile = lambda: Outcome(status=Status.FAILED, reason="broken")
    parts.send("a", "1", b"x")
    parts.settle()
    parts.worker.meanwhile = lambda: None
    parts.send("a", "1", b"x")
    parts.settle()
    assert [(job.status, job.failures) for job in parts.all(Job)] == [("failed", 3), ("done", 0)]


def test_a_route_of_higher_priority_goes_first_and_all_means_a_job_at_a_time(parts):
    parts.restart(urgent=Route(pipeline="liver", deliver_to=["pacs"], priority=1, series="all"))
    parts.send("a", "1", b"x")
    parts.send("b", "1", b"x")
    parts.intake.hang_up(CONNECTION)
    parts.intake.queue_quiet_studies()
    done = []
    while parts.jobs.run_next():
        done.append([job.route for job in parts.all(Job) if job.status == "done"])
    assert done == [["urgent"], ["urgent"] * 2, ["liver", "urgent"] * 2]


def test_the_file_and_its_folder_entry_are_synced_before_the_answer(parts, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    parts.send("a", "1", b"x")
    (path,) = parts.spool.files_of("a")
    assert synced == [part.stat().st_ino for part in (path.parents[1], path, path.parent)]


def test_a_uid_never_becomes_a_path(parts):
    parts.send("../..", "../../x", b"x")
    (path,) = Path(parts.spool.root).parent.rglob("*.dcm")
    assert path.parents[1] == parts.spool.root / "received"


def test_the_wait_between_deliveries_doubles_up_to_a_minute():
    assert [retry_delay_seconds(n) for n in (1, 2, 3, 7, 100_000)] == [1, 2, 4, 60, 60]


def test_the_migrations_build_the_tables_that_the_code_declares(parts):
    with parts.database.begin() as session:
        context = MigrationContext.configure(session.connection())
        assert compare_metadata(context, Record.metadata) == []


def test_a_database_from_a_later_release_is_left_alone(parts):
    with closing(sqlite3.connect(parts.spool.database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(HilumError, match="later release"):
        open_database(parts.spool.database)
