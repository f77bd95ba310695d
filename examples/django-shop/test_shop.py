from pathlib import Path

import pytest
from shop.jobs import refund, sell
from shop.models import Seller

import lapse.django
from lapse.testing import Sandbox


@pytest.fixture
def sandbox(transactional_db):
    with Sandbox(Path(__file__).with_name("lapse.toml"), jobs=lapse.django.jobs) as sandbox:
        yield sandbox


def test_a_seller_is_paid_after_the_refund_period(sandbox):
    sell("mina", 100)
    [run] = sandbox.advance("1m")
    assert run.outcome == "done"
    assert Seller.objects.get().balance == 100


def test_a_refunded_sale_is_not_paid(sandbox):
    assert refund(sell("mina", 100))
    assert sandbox.advance("1m") == []
