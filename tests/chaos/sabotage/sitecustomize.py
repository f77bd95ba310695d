"""Breaks Lapse on purpose, in processes that have this folder on their PYTHONPATH."""

import os

from lapse_producer.scan.in_flight import InFlight
from lapse_runtime.store.expiry_sql import ExpirySql


def replace(owner, name, value):
    getattr(owner, name)  # after a rename, fail rather than break nothing
    setattr(owner, name, value)


match os.environ["SABOTAGE"]:
    case "guard":
        replace(ExpirySql, "_guard", "true")
    case "resending":
        replace(InFlight, "resend", lambda in_flight: None)
