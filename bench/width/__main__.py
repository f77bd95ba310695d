"""Measure Lapse under work of other shapes and sizes, and merge the figures into a results file."""

import argparse
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from pathlib import Path

import uvloop

from bench.machine import describe_machine
from bench.width import (
    answers,
    cpu,
    definitions,
    expressions,
    growth,
    guest,
    lateness,
    remote,
    setting,
    shapes,
    undo,
    without_kafka,
)
from bench.width.figures import Figure, Outcome, Results
from bench.width.stage import Stage, open_stage
from lapse.dev import DevError, Servers, private_servers

Scenario = Callable[[Stage], AsyncIterator[Figure]]

SCENARIOS: dict[str, Scenario] = {
    "lateness": lateness.lateness,
    "shapes": shapes.shapes,
    "setting": setting.setting,
    "rows": growth.rows,
    "timers": growth.timers,
    "schedules": definitions.schedules,
    "expiries": definitions.expiries,
    "remote": remote.remote,
    "expressions": expressions.expressions,
    "undo": undo.undo,
    "without-kafka": without_kafka.without_kafka,
    "guest": guest.guest,
    "startup": answers.startup,
    "history": answers.history,
    "cpu": cpu.cpu,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.width", description=__doc__)
    option, known = parser.add_argument, ", ".join(SCENARIOS)
    option("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    option("--scale", type=float, default=1.0, help="multiplies the number of rows")
    option("--results", type=Path, metavar="FILE", default=Path(__file__).parents[1] / "width.json")
    option("--show", action="store_true", help="only show earlier results")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(SCENARIOS):
        parser.error(f"no scenario is named {min(unknown)!r}; choose from {known}")
    if arguments.scale <= 0:
        parser.error("--scale must be above 0")
    arguments.names = arguments.names or list(SCENARIOS)
    return arguments


async def measure(name: str, servers: Servers, scale: float, path: Path) -> None:
    started, figures = time.monotonic(), []
    async with open_stage(servers, scale) as stage:
        async for figure in SCENARIOS[name](stage):
            print(name, *figure.cells(), sep="  ", file=sys.stderr)
            figures.append(figure)
    seconds = round(time.monotonic() - started)
    print(f"{name} took {seconds} s", file=sys.stderr)
    results = Results.read(path)
    results.machine = await describe_machine(servers.postgres.url)
    now = datetime.now(UTC).replace(microsecond=0)
    results.scenarios[name] = Outcome(scale, now, seconds, figures)
    results.write(path)


def measure_all(arguments: argparse.Namespace) -> list[str]:
    """On private servers, since their CPU is measured too. Returns the scenarios that failed."""
    for name in [name for name in os.environ if name.startswith("LAPSE_")]:
        del os.environ[name]
    failed = []
    with (
        tempfile.TemporaryDirectory(prefix="lapse-width-") as folder,
        private_servers(Path(folder)) as servers,
    ):
        for name in arguments.names:
            try:
                uvloop.run(measure(name, servers, arguments.scale, arguments.results))
            except Exception:  # one failure should not cost the other scenarios' minutes
                traceback.print_exc()
                failed.append(name)
    return failed


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or gigabytes stay on the disk
    try:
        failed = [] if arguments.show else measure_all(arguments)
    except DevError as error:
        sys.exit(str(error))
    measured = [name for name in arguments.names if name not in failed]
    print(Results.read(arguments.results).markdown_table(measured))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
