"""The series that DICOMweb can find, filled in from the files."""

import json
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import op

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from node.holdings import attributes_of
from node.spool import Spool

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "holdings",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("series_id", sa.Integer, nullable=False, index=True),
        sa.Column("job_id", sa.Integer),
        sa.Column("study_instance_uid", sa.String, nullable=False, index=True),
        sa.Column("series_instance_uid", sa.String, nullable=False),
        sa.Column("attributes", sa.JSON, nullable=False),
        sa.Column("file_names", sa.JSON, nullable=False),
        sa.Column("instances", sa.Integer),
        sa.PrimaryKeyConstraint("id", name="pk_holdings"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_holdings_series_id"),
    )
    connection = op.get_bind()
    run, spool = connection.exec_driver_sql, Spool(Path(str(connection.engine.url.database)).parent)
    sources = run("SELECT id, series_instance_uid FROM series WHERE on_disk").all()
    found = [(series, None, spool.files_of(uid)) for series, uid in sources]
    found += [
        (series, job, [path])
        for series, job in run("SELECT series_id, id FROM jobs WHERE status = 'done'").all()
        for path in sorted(spool.results_of(job).glob("s*.dcm"))
    ]
    for series, job, paths in found:
        with suppress(IndexError, Refusal):
            its = attributes_of(read_header(paths[0]))
            uids = its.get("StudyInstanceUID", ""), its["SeriesInstanceUID"]
            names = json.dumps([paths[0].name] if job else [])
            run(
                "INSERT INTO holdings VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
                (series, job, *uids, json.dumps(its), names, len(paths)),
            )
