"""Durations and rates, as people write them."""

import random
from datetime import timedelta

import pytest

from lapse_schemas.units import LONGEST, format_duration, parse_duration, per_second


@pytest.mark.parametrize(
    "written",
    ["90m", "1h30m", "1H 30M", "1.5h", " 1 hour 30 minutes ", "+5400s", "PT1H30M", "pt1.5h"],
)
def test_every_spelling_of_a_duration_reads_the_same(written):
    assert parse_duration(written) == timedelta(minutes=90)
    assert parse_duration("-" + written.strip(" +")) == timedelta(minutes=-90)


@pytest.mark.parametrize(
    "written", [90, "90", "", "h", "1 month", "1y", "1,5h", "P", "P1M", "PT1.2.3S", "1h-30m", True]
)
def test_what_is_no_duration_is_refused_with_examples(written):
    with pytest.raises(ValueError, match=r"is not a duration.*1h30m"):
        parse_duration(written)


def test_a_capital_m_alone_is_not_guessed():
    with pytest.raises(ValueError, match="minutes or months"):
        parse_duration("6M")


def test_a_duration_is_at_most_a_hundred_years():
    assert parse_duration("36500d") == LONGEST
    for written in ("36500d1ms", "-999999999999w"):
        with pytest.raises(ValueError, match="100 years"):
            parse_duration(written)


def test_any_duration_survives_being_stored():
    chance = random.Random(1)
    for _ in range(3_000):
        most = LONGEST // timedelta(milliseconds=1) // 10 ** chance.randrange(13)
        duration = timedelta(milliseconds=chance.randint(-most, most))
        assert parse_duration(format_duration(duration)) == duration


def test_rates_are_per_any_unit():
    assert [per_second(each) for each in ("20/s", "1,200/min", "72_000/hour")] == [20, 20, 20]
    for written in ("20", "0/s", "-1/s", "1.5/s", "20k/s", "20/fortnight", "1,5/s"):
        with pytest.raises(ValueError, match="is not a rate"):
            per_second(written)
