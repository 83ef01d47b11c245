"""The SQLite file, opened and brought up to date."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session, sessionmaker

from dicom_io.errors import HilumError

Database = sessionmaker[Session]
BUSY_SECONDS = 30


def open_database(path: Path, alone: AbstractContextManager[None] | None = None) -> Database:
    """Use it as `with database.begin() as session`. An upgrade is made within `alone`."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )
    event.listen(engine, "connect", _set_up)
    event.listen(engine, "begin", _begin)
    migrations = AlembicConfig()
    migrations.set_main_option("script_location", "node:migrations")
    try:
        with engine.begin() as connection:
            migrations.attributes["connection"] = connection
            stored = MigrationContext.configure(connection).get_current_revision()
            if stored != ScriptDirectory.from_config(migrations).get_current_head():
                with alone or nullcontext():
                    command.upgrade(migrations, "head")
    except DatabaseError as error:
        raise HilumError(f"{path} cannot be opened: {error.orig}.") from error
    except CommandError as error:
        raise HilumError(f"{path} is from a later release of Hilum. Upgrade.") from error
    return sessionmaker(engine, expire_on_commit=False)


@contextmanager
def reading(database: Database) -> Iterator[Session]:
    """A session that holds up no writer."""
    with database.begin() as session:
        session.connection(execution_options={"only_reads": True})
        yield session


def _set_up(connection: sqlite3.Connection, _: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    """Take the write lock at once: SQLite fails a reader that asks for it later, unqueued."""
    only_reads = connection.get_execution_options().get("only_reads")
    connection.exec_driver_sql("BEGIN" if only_reads else "BEGIN IMMEDIATE")
