"""Measure Lapse and its peers, and merge the figures into a results file."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvloop
from rich.console import Console
from rich.markdown import Markdown

from bench import chart
from bench.children import RunFailed
from bench.contender import Servers
from bench.lineup import LINEUP
from bench.machine import describe_machine
from bench.measure import Entry
from bench.results import Results, markdown_table, number
from lapse.dev import DevError, private_servers


def parse_arguments() -> argparse.Namespace:
    works = [work.name for work in LINEUP]
    contenders = sorted({each.name for lineup in LINEUP.values() for each in lineup})
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    option = parser.add_argument
    option("works", nargs="*", metavar="WORK", help=f"{', '.join(works)} (default: all)")
    option("--only", nargs="+", choices=contenders, default=contenders, help="these contenders")
    option("--runs", type=int, default=3, help="of each contender; 0 only shows earlier results")
    option("--scale", type=float, default=1.0, help="multiplies the number of rows")
    option("--servers", type=Path, metavar="DIR", help="use those of `lapse dev --dir DIR`")
    option("--results", type=Path, metavar="FILE", default=Path(__file__).parent / "results.json")
    option("--chart", type=Path, metavar="FILE", help="also draw the works' results as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(works):
        parser.error(f"no work is named {min(unknown)!r}; choose from {', '.join(works)}")
    if arguments.servers and not (arguments.servers / "env").exists():
        parser.error(f"no servers there yet; run `lapse dev --dir {arguments.servers}`")
    arguments.works = arguments.works or works
    return arguments


@contextmanager
def open_servers(directory: Path | None) -> Iterator[Servers]:
    if directory:
        env = dict(line.split("=", 1) for line in (directory / "env").read_text().splitlines())
        yield Servers.from_environment(env)
    else:
        with tempfile.TemporaryDirectory() as folder, private_servers(Path(folder)) as servers:
            yield Servers.from_environment(servers.environment)


async def measure(entries: list[Entry], runs: int, servers: Servers, path: Path) -> None:
    """Runs are interleaved, so that a slow spell of the machine falls on all contenders alike."""
    results = Results.read(path)
    results.machine = await describe_machine(servers.database_url)
    for run in range(1, runs + 1):
        for entry in entries:
            name = f"{run}/{runs} {entry.work.name} {entry.contender.name}"
            try:
                figures = await entry.measure(servers)
            except RunFailed as failure:
                raise RunFailed(f"{name}: {failure}") from None
            shown = ", ".join(f"{figure} {number(value)}" for figure, value in figures.items())
            print(f"{name}: {shown}", file=sys.stderr)
            results.record(entry)
            results.write(path)


def main() -> None:
    arguments = parse_arguments()
    entries = [
        Entry(work, contender, arguments.scale)
        for work, contenders in LINEUP.items()
        for contender in contenders
        if work.name in arguments.works and contender.name in arguments.only
    ]
    if not entries:
        sys.exit("None of those contenders does any of those works.")
    if arguments.runs:
        for entry in entries:
            entry.contender.fetch()
        try:
            with open_servers(arguments.servers) as servers:
                uvloop.run(measure(entries, arguments.runs, servers, arguments.results))
        except (DevError, RunFailed) as failure:
            sys.exit(str(failure))

    measured = Results.read(arguments.results).works
    works = [measured[name] for name in arguments.works if name in measured]
    tables = "\n\n".join(map(markdown_table, works))
    if sys.stdout.isatty():
        Console().print(Markdown(tables))
    else:
        print(tables)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(works))


if __name__ == "__main__":
    main()
