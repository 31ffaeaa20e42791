"""Store items' images."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.create_table(
        "jevfilter_images",
        Column("tenant", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("version", BigInteger, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("data", LargeBinary, nullable=False),
    )
