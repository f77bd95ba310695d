from typing import Any

from django.core.management.base import BaseCommand, CommandError

from lapse.django import jobs
from lapse_schemas.errors import LapseError


class Command(BaseCommand):
    help = "Run the Lapse actions that have a handler in an app's jobs.py, until SIGTERM."

    def handle(self, *_: Any, **__: Any) -> None:
        try:
            jobs.run()
        except LapseError as error:
            raise CommandError(str(error)) from None
