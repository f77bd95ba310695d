"""Finding the `App` that `LAPSE_APP` names."""

import importlib
import os
import sys
import traceback

from lapse_schemas.errors import LapseError, did_you_mean
from lapse_worker.handlers.app import App


def load_app(reference: str | None) -> App:
    if not reference:
        return App()
    module_name, _, attribute = reference.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise LapseError(_import_failure(module_name, error)) from error
    app = getattr(module, attribute or "app", None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        cure = did_you_mean(attribute, apps) or " Write module:attribute."
        raise LapseError(f"LAPSE_APP: {reference!r} is not a lapse.App.{cure}")
    return app


def _import_failure(module_name: str, error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    top_level = [frame for frame in frames if frame.name == "<module>"]
    if not top_level or isinstance(error, SyntaxError):
        return (
            f"LAPSE_APP: cannot import {module_name!r}: {error}. It must be module:attribute, "
            "importable from the current directory or PYTHONPATH."
        )
    place = f"{top_level[-1].filename}, line {top_level[-1].lineno}"
    return (
        f"LAPSE_APP: importing {module_name!r} failed at {place}: {type(error).__name__}: {error}"
    )
