"""A seller is paid once the buyer can no longer ask for a refund."""

import os
from datetime import UTC, datetime, timedelta

from sqlalchemy import ForeignKey, create_engine, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

import lapse.sqlalchemy

REFUND_PERIOD = timedelta(seconds=3)

url = make_url(os.environ["LAPSE_DATABASE_URL"]).set(drivername="postgresql+psycopg")
engine = create_engine(url)
Session = sessionmaker(engine)
jobs = lapse.sqlalchemy.Jobs(engine, Session)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Seller(Base):
    __tablename__ = "shop_seller"
    name: Mapped[str] = mapped_column(unique=True)
    balance: Mapped[int] = mapped_column(default=0)


class Sale(Base):
    __tablename__ = "shop_sale"
    seller_id: Mapped[int] = mapped_column(ForeignKey(Seller.id))
    seller: Mapped[Seller] = relationship()
    amount: Mapped[int]


class Payout(Base):
    __tablename__ = "shop_payout"
    sale_id: Mapped[int] = mapped_column(ForeignKey(Sale.id))


def sell(seller_name, amount):
    with Session.begin() as session:
        seller = session.query(Seller).filter_by(name=seller_name).one_or_none()
        session.add(sale := Sale(seller=seller or Seller(name=seller_name), amount=amount))
        session.flush()  # gives the sale its id
        lapse.set_timer(session, sale.id, "settle", datetime.now(UTC) + REFUND_PERIOD)


@jobs.action("settle")
def settle(firing, session):
    sale = session.get_one(Sale, int(firing.key))
    sale.seller.balance = Seller.balance + sale.amount
    session.commit()  # harmless: nothing is committed until the job has finished
    session.add(Payout(sale_id=sale.id))


if __name__ == "__main__":
    jobs.run()
