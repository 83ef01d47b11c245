"""Jobs belong to named routes, and compete within a study."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("ix_series_study_instance_uid", "series", ["study_instance_uid"])
    for name, kind, default in (
        ("route", sa.String(), ""),
        ("priority", sa.Integer(), "0"),
        ("merit", sa.JSON(), "[]"),
        ("report", sa.JSON(), "{}"),
        ("due_at", sa.Double(), "0"),
    ):
        op.add_column("jobs", sa.Column(name, kind, nullable=False, server_default=default))
    op.execute("UPDATE jobs SET route = pipeline")
