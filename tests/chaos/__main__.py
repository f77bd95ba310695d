"""Run Lapse through faults, on private servers, and check its promises. See README.md here."""

import argparse
import asyncio
import logging
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from pathlib import Path

import uvloop

from lapse.dev import private_servers
from tests.chaos.checker import BREACHES
from tests.chaos.scenarios import SCENARIOS
from tests.chaos.soak import soak

COLUMNS = ["deadlines", *BREACHES, "repeats", "p50", "p99", "latest", "limit", "took"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    names = ["table", "soak", *SCENARIOS]
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(names)}. `table` is every scenario. The default is `table soak`.",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200, help="the least in the soak")
    parser.add_argument("--deadlines", type=int, default=250_000, help="the least in the soak")
    parser.add_argument("--busy", action="store_true", help="the machine is: ignore time limits")
    parser.add_argument("--rate", type=int, help="deadlines a second, in place of a scenario's own")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data of a clean run")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no scenario {min(unknown)}. Choose from: {', '.join(names)}")
    arguments.names = arguments.names or ["table", "soak"]
    return arguments


def print_row(name, *cells):
    print(f"{name:20}", *(f"{cell:>9}" for cell in cells), flush=True)


async def play(scenario, servers, directory, arguments, **options):
    """Run a scenario, print its row, and return whether it passed."""
    started = time.monotonic()
    if arguments.rate:
        scenario.stage["rate"] = arguments.rate
    try:
        result = await scenario.run(servers, directory, arguments.seed, **options)
    except Exception:
        print_row(scenario.name, "FAILED:", traceback.format_exc())
        for server in servers:
            await asyncio.to_thread(server.start)
        return False
    verdict = result.verdict
    counts = verdict.deadlines, *verdict.breaches.values(), verdict.repeats
    print_row(
        scenario.name,
        *(f"{count:,}" for count in counts),
        *(f"{seconds:.2f} s" for seconds in verdict.usual_lateness or (0, 0)),
        f"{scenario.lateness(result)[0]:.2f} s",
        f"{scenario.limit} s" if scenario.limit else "-",
        f"{time.monotonic() - started:.0f} s",
    )
    failures = scenario.failures(result) + ([] if arguments.busy else scenario.delays(result))
    timings = [f"{what}: {seconds:.2f} s" for what, (seconds, _) in result.timings.items()]
    for line in [*result.notes, *timings, *(f"FAILED: {failure}" for failure in failures)]:
        print(f"    {line}", flush=True)
    return not failures


async def play_all(directory, arguments):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    names = [name for name in SCENARIOS if {name, "table"} & set(arguments.names)]
    with ExitStack() as stack:
        servers = stack.enter_context(private_servers(directory / "servers"))
        print_row(f"seed {arguments.seed}", *COLUMNS)
        passed = [
            await play(SCENARIOS[name], servers, directory, arguments)
            for name in names
            if name != "no-worker"
        ]
        alongside, soak_done = [], asyncio.Event()
        if "no-worker" in names:  # it mostly waits, on servers that the soak does not crash
            spare = stack.enter_context(private_servers(directory / "spare"))
            waiting = SCENARIOS["no-worker"], spare, directory, arguments
            alongside.append(asyncio.create_task(play(*waiting, machine_free=soak_done)))
        if "soak" in arguments.names:
            scenario = soak(arguments.faults, arguments.deadlines)
            passed.append(await play(scenario, servers, directory, arguments))
        soak_done.set()
        passed += await asyncio.gather(*alongside)
        for server in servers:
            server.kill()
    return all(passed)


def main():
    arguments = parse_arguments()
    logging.disable()  # our own Kafka clients would report every retry of every outage
    directory = Path(tempfile.mkdtemp(prefix="lapse-chaos-"))
    is_clean = False
    try:
        is_clean = uvloop.run(play_all(directory, arguments))
    except KeyboardInterrupt, asyncio.CancelledError:
        print("Interrupted.")
    if is_clean and not arguments.keep:
        shutil.rmtree(directory)
    else:
        print(f"The logs and data are in {directory}")
    sys.exit(not is_clean)


main()
