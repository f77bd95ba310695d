"""The statement that each contender runs through Django."""

import os

import django
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

given = conninfo_to_dict(os.environ["BENCH_DATABASE_URL"])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname")}
settings.configure(DATABASES={"default": {**database, "OPTIONS": given, "CONN_MAX_AGE": None}})
django.setup()


class Coupon(models.Model):
    id = models.BigIntegerField(primary_key=True)
    is_used = models.BooleanField()
    n = models.IntegerField()

    class Meta:
        app_label = "bench"
        db_table = "coupon"


def use(id: int) -> None:
    Coupon.objects.filter(id=id).update(is_used=True, n=models.F("n") + 1)
