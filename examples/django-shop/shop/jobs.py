"""A seller is paid once the buyer can no longer ask for a refund."""

from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.utils import timezone

import lapse.django
from shop.models import Payout, Sale, Seller

REFUND_PERIOD = timedelta(seconds=3)


@transaction.atomic
def sell(seller_name, amount):
    seller, _ = Seller.objects.get_or_create(name=seller_name)
    sale = Sale.objects.create(seller=seller, amount=amount)
    lapse.django.set_timer(sale.id, "settle", timezone.now() + REFUND_PERIOD)
    return sale


@transaction.atomic
def refund(sale):
    """Whether it came in time."""
    if in_time := lapse.django.cancel_timer(sale.id, "settle"):
        sale.delete()
    return in_time


@lapse.django.action("settle")
def settle(firing):
    sale = Sale.objects.get(id=firing.key)
    Seller.objects.filter(id=sale.seller_id).update(balance=F("balance") + sale.amount)
    Payout.objects.create(sale=sale)
