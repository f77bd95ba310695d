"""How the producer cuts keys into batches."""

import json
from types import SimpleNamespace

from lapse_producer.scan.in_flight import LONGEST_SPAN, MESSAGE_BYTES, InFlight
from lapse_runtime.fleet.clock import SECOND
from lapse_runtime.fleet.node import Node
from lapse_schemas import hints
from lapse_schemas.hints import SourceId
from lapse_schemas.settings import Settings


def batches(keys, seconds_from_now):
    node = Node(Settings(database_url="postgresql://unused"), "producer")
    sent, now = [], node.clock.micros()
    outlet = SimpleNamespace(send=lambda _, message, **__: sent.append(hints.decode(message)))
    dues = [now + int(seconds * SECOND) for seconds in seconds_from_now]
    InFlight(node, outlet, SourceId("expiry", "coupons")).emit("fresh", keys, dues, None)
    assert [key for batch in sent for key in json.loads(bytes(batch.keys))] == keys
    return sent


def test_a_deadline_shares_no_batch_with_one_much_later_whose_receipt_it_would_wait_for():
    sent = batches(list(range(400)), [1 + step / 100 for step in range(400)])
    assert max(batch.due_at[-1] - batch.due_at[0] for batch in sent) <= LONGEST_SPAN
    assert len(sent) == 12


def test_deadlines_that_are_past_share_a_batch_however_far_apart():
    assert len(batches(list(range(400)), range(-400, 0))) == 1


def test_long_keys_are_split_to_fit_a_message():
    sent = batches([f"{number:01000}" for number in range(4_000)], [1] * 4_000)
    assert max(len(batch.keys) for batch in sent) <= MESSAGE_BYTES
