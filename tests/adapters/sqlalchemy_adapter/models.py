from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column


class Base(DeclarativeBase):
    pass


class Credit(Base):
    __tablename__ = "credits"
    id: Mapped[int] = mapped_column(primary_key=True)
    order: Mapped[str]
    amount: Mapped[int]


class Note(MappedAsDataclass, Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    credit: Mapped[int | None] = mapped_column(
        ForeignKey("credits.id", deferrable=True, initially="DEFERRED"), default=None
    )


@dataclass
class Slip:
    total: Decimal
    held: object = None
