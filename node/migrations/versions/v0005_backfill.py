"""Studies that were pulled, and what the console says of a series once its files have gone."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("series", sa.Column("attributes", sa.JSON, nullable=False, server_default="{}"))
    op.execute(
        "UPDATE series SET attributes = coalesce((SELECT attributes FROM holdings "
        "WHERE series_id = series.id AND job_id IS NULL), '{}')"
    )
    op.create_table(
        "backfills",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("study_instance_uid", sa.String, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("deliver", sa.Boolean, nullable=False),
        sa.Column("fetched_at", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_backfills"),
        sa.UniqueConstraint("study_instance_uid", name="uq_backfills_study_instance_uid"),
    )
