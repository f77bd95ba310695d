"""Checking, as a function is registered, that Lapse will be able to call it."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def check_parameters(function: Callable[..., Any], parameters: tuple[str, ...]) -> None:
    try:
        # Annotations are left as text, since they may name what only a type checker imports.
        inspect.signature(function, annotation_format=Format.STRING).bind(*parameters)
    except TypeError:
        name = getattr(function, "__name__", function)
        raise TypeError(f"{name} must take ({', '.join(parameters)}).") from None
