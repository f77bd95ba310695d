from django.db import models


class Seller(models.Model):
    name = models.TextField(unique=True)
    balance = models.IntegerField(default=0)


class Sale(models.Model):
    seller = models.ForeignKey(Seller, models.PROTECT)
    amount = models.IntegerField()


class Payout(models.Model):
    sale = models.ForeignKey(Sale, models.PROTECT)
