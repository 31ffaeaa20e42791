"""Record when events were published, for subscribers that catch up. Add a row to try writes on."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "jevfilter_publications",
        Column("tenant", Text, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("earliest", Double, nullable=False),
    )
    op.create_index(
        "jevfilter_publications_by_position",
        "jevfilter_publications",
        ["tenant", "position", "earliest"],
    )
    op.create_index("jevfilter_decisions_by_time", "jevfilter_decisions", ["tenant", "at", "id"])
    health = op.create_table("jevfilter_health", Column("checked", Double, nullable=False))
    op.bulk_insert(health, [{"checked": 0}])
