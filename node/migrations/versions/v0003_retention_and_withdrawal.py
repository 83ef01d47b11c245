"""What retention, withdrawal, search and the audit trail need, filled in from the files."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import op

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.frames import Frame
from dicom_io.identity import read_filing

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    for table, name, kind, default in (
        ("series", "patient_id", sa.String(), "''"),
        ("series", "accession_number", sa.String(), "''"),
        ("series", "cut_off", sa.Boolean(), "0"),
        ("series", "on_disk", sa.Boolean(), "1"),
        ("jobs", "interruptions", sa.Integer(), "0"),
        ("jobs", "fingerprint", sa.LargeBinary(), "x''"),
        ("jobs", "filing", sa.JSON(), "'{}'"),
        ("deliveries", "uids", sa.JSON(), "'{}'"),
        ("deliveries", "peer_may_have_it", sa.Boolean(), "1"),
        ("deliveries", "changed_at", sa.Double(), "0"),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=sa.text(default)))
    op.create_index("ix_series_patient_id", "series", ["patient_id"])
    op.create_index("ix_series_accession_number", "series", ["accession_number"])
    op.create_index("ix_series_on_disk", "series", ["on_disk", "received_at"])
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("actor", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("series_id", sa.Integer, nullable=False, index=True),
        sa.Column("job_id", sa.Integer),
        sa.Column("detail", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_audit_series_id"),
    )
    op.execute("UPDATE deliveries SET changed_at = coalesce(stored_at, due_at)")
    connection = op.get_bind()
    root = Path(str(connection.engine.url.database)).parent
    _fill_series(connection, root)
    _fill_results(connection, root)


def _fill_series(connection: sa.Connection, root: Path) -> None:
    run = connection.exec_driver_sql
    for series_id, uid in run("SELECT id, series_instance_uid FROM series").all():
        folder = root / "received" / hashlib.sha256(uid.encode()).hexdigest()[:32]
        with suppress(StopIteration, Refusal):
            header = read_header(next(folder.glob("*.dcm")))
            values = [Frame(header).text(key) for key in ("PatientID", "AccessionNumber")]
            run(
                "UPDATE series SET patient_id = ?, accession_number = ? WHERE id = ?",
                (*values, series_id),
            )


def _fill_results(connection: sa.Connection, root: Path) -> None:
    run = connection.exec_driver_sql
    for delivery_id, job_id, kind, path in run(
        "SELECT id, job_id, kind, path FROM deliveries"
    ).all():
        with suppress(FileNotFoundError):  # removed by hand, to free space
            reference, filing = read_filing(root / path)
            uids = json.dumps(reference._asdict())
            run("UPDATE deliveries SET uids = ? WHERE id = ?", (uids, delivery_id))
            if kind == "sr":
                run(
                    "UPDATE jobs SET report = ?, filing = ? WHERE id = ?",
                    (uids, json.dumps(filing), job_id),
                )
