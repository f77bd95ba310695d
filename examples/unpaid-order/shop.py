"""A shop that imports nothing of Lapse: it takes two orders, and only the first is paid."""

import asyncio
import json
import os
from datetime import UTC, datetime, timedelta

import asyncpg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

TIME_TO_PAY = timedelta(seconds=3)


async def main() -> None:
    brokers = os.environ["LAPSE_KAFKA_BROKERS"]
    db = await asyncpg.connect(os.environ["LAPSE_DATABASE_URL"])
    async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:

        async def announce(topic: str, **event: object) -> None:
            await producer.send_and_wait(topic, json.dumps(event).encode())

        async def take_order() -> int:
            order = await db.fetchval("INSERT INTO orders DEFAULT VALUES RETURNING id")
            pay_by = (datetime.now(UTC) + TIME_TO_PAY).isoformat()
            await announce("shop.orders", type="order.created", order_id=order, pay_by=pay_by)
            return order

        paid, unpaid = await take_order(), await take_order()
        await db.execute("UPDATE orders SET status = 'paid' WHERE id = $1", paid)
        await announce("shop.payments", type="order.paid", order_id=paid)
        print(f"Order {paid} is paid. Order {unpaid} is not.")
    await db.close()

    async with AIOKafkaConsumer(
        "shop.cancellations", bootstrap_servers=brokers, auto_offset_reset="earliest"
    ) as consumer:
        async for record in consumer:
            if json.loads(record.value)["order_id"] == unpaid:
                print(dict(record.headers)["ce_type"].decode(), record.value.decode())
                return


asyncio.run(main())
