"""The tables: the only record of work. Times are seconds since the Unix epoch."""

import time
from enum import StrEnum

from sqlalchemy import JSON, ForeignKey, MetaData
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class JobState(StrEnum):
    """While it lasts. A job ends in the `Status` of its outcome."""

    QUEUED = "queued"  # waits for the worker, and not before `due_at`
    RUNNING = "running"  # the worker has it


class DeliveryState(StrEnum):
    PENDING = "pending"  # to be tried at `due_at`
    STORED = "stored"  # the peer has answered that it has the object


class Record(DeclarativeBase):
    # SQLite can alter a constraint in a migration only if it has a name.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )


class Series(Record):
    __tablename__ = "series"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_instance_uid: Mapped[str] = mapped_column(unique=True)
    study_instance_uid: Mapped[str] = mapped_column(index=True)
    sender: Mapped[str]  # the calling AE title
    received_at: Mapped[float] = mapped_column(default=time.time)
    # True from the first slice of a sending until its study has been quiet.
    arriving: Mapped[bool] = mapped_column(index=True)
    # Goes up with each sending that brings something new. A job is for one revision.
    revision: Mapped[int] = mapped_column(default=0)


class Job(Record):
    __tablename__ = "jobs"

    id: Mapped[int] = mapped_column(primary_key=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    revision: Mapped[int]
    route: Mapped[str]
    pipeline: Mapped[str]
    priority: Mapped[int]
    status: Mapped[str] = mapped_column(default=JobState.QUEUED, index=True)
    reason: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0)
    model: Mapped[str | None]
    stage_seconds: Mapped[dict[str, float]] = mapped_column(JSON, default=dict)
    # Of a result: how well its series suited the pipeline, and the UIDs of its report.
    merit: Mapped[list[float]] = mapped_column(JSON, default=list)
    report: Mapped[dict[str, str]] = mapped_column(JSON, default=dict)
    due_at: Mapped[float] = mapped_column(default=0)
    created_at: Mapped[float] = mapped_column(default=time.time)
    finished_at: Mapped[float | None]

    series: Mapped[Series] = relationship(lazy="joined")


class Delivery(Record):
    """One result object, to one peer."""

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    peer: Mapped[str]
    kind: Mapped[str]
    path: Mapped[str]  # from the data folder, so that the folder can move
    status: Mapped[str] = mapped_column(default=DeliveryState.PENDING, index=True)
    reason: Mapped[str | None]
    failures: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float] = mapped_column(default=time.time)
    stored_at: Mapped[float | None]
