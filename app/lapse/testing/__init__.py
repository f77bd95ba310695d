"""Testing your own definitions and handlers, with no fleet and no sleeping."""

from lapse.testing.capture import Sent
from lapse.testing.handlers import fire
from lapse.testing.sandbox import AsyncSandbox, Run, Sandbox

__all__ = ["AsyncSandbox", "Run", "Sandbox", "Sent", "fire"]
