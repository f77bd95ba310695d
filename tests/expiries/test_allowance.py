import random
from types import SimpleNamespace

import pytest

from lapse_producer import allowance


@pytest.mark.parametrize("seed", range(20))
def test_no_stretch_of_time_gets_more_than_the_rate_however_long_reads_take(seed, monkeypatch):
    chance, now, rate = random.Random(seed), 0.0, 400
    monkeypatch.setattr(allowance, "time", SimpleNamespace(monotonic=lambda: now))
    bucket, sent = allowance.Allowance(rate), []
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
