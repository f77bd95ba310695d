from django.apps import AppConfig
from django.conf import settings

from lapse.django import jobs


class LapseConfig(AppConfig):
    name = "lapse.django"
    label = "lapse"

    def ready(self) -> None:
        jobs.alias = getattr(settings, "LAPSE_DATABASE", jobs.alias)
        jobs.namespace = getattr(settings, "LAPSE_NAMESPACE", None)
