"""The statement that each contender runs through SQLAlchemy, and the engines for it."""

import os

from sqlalchemy import BigInteger, Update, create_engine, make_url, update
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

url, size = make_url(os.environ["BENCH_DATABASE_URL"]), int(os.environ["BENCH_AT_ONCE"])
engine = create_engine(url.set(drivername="postgresql+psycopg"), pool_size=size)
async_engine = create_async_engine(url.set(drivername="postgresql+asyncpg"), pool_size=size)


class Base(DeclarativeBase):
    pass


class Coupon(Base):
    __tablename__ = "coupon"

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True)
    is_used: Mapped[bool]
    n: Mapped[int]


def using(id: int) -> Update:
    return update(Coupon).where(Coupon.id == id).values(is_used=True, n=Coupon.n + 1)
