import random
from types import SimpleNamespace

import pytest

from lapse_producer.scan import rate_limit


@pytest.mark.parametrize("seed", range(20))
def test_no_stretch_of_time_gets_more_than_the_rate_however_long_reads_take(seed, monkeypatch):
    chance, now, rate = random.Random(seed), 0.0, 400
    monkeypatch.setattr(rate_limit, "time", SimpleNamespace(monotonic=lambda: now))
    bucket, sent = rate_limit.RateLimit(rate, may_be_handed_over=False), []
    for _ in range(100):
        now += chance.choice([0.001, 0.02, 0.5])
        keys = bucket.available(unanswered=0)
        now += chance.choice([0.001, 0.08])
        bucket.spend(keys)
        sent.append((now, keys))

    assert sum(keys for _, keys in sent) > rate
    for first, (since, _) in enumerate(sent):
        total = 0
        for at, keys in sent[first:]:
            total += keys
            assert total <= rate * (at - since + 0.1) + 1.001


def test_a_new_owner_sends_nothing_while_the_last_one_may_still(monkeypatch):
    now = 0.0
    monkeypatch.setattr(rate_limit, "time", SimpleNamespace(monotonic=lambda: now))
    bucket = rate_limit.RateLimit(400, may_be_handed_over=True)
    now = rate_limit.HANDOVER
    assert bucket.available(unanswered=0) == 0
    now += 0.125
    assert bucket.available(unanswered=0) == 41
