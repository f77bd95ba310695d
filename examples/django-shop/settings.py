import os

from psycopg.conninfo import conninfo_to_dict

address = conninfo_to_dict(os.environ["LAPSE_DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": address.pop("dbname"),
        "OPTIONS": address,
        "CONN_MAX_AGE": 600,  # with the default of 0, each job opens a connection
    }
}
INSTALLED_APPS = ["lapse.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
