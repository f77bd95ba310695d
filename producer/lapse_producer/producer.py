"""The producer role."""

from functools import partial

from lapse_producer import monitor, pruning, recovery
from lapse_producer.intake import run_intake
from lapse_producer.planner import plan_once
from lapse_producer.reviews import ExpiryReview, index_history
from lapse_producer.scan.supervisor import Supervisor
from lapse_runtime.channel import Outlet
from lapse_runtime.fleet.node import Node
from lapse_runtime.loops import repeat, running


async def run_producer(node: Node, outlet: Outlet) -> None:
    """Run until the node stops. There is nothing to drain: the next owner scans afresh."""
    node.heartbeat.me.scans = True
    async with running(
        outlet.run(),
        Supervisor(node, outlet).run(),
        run_intake(node),
        repeat("planner", partial(plan_once, node), 0.1),
        repeat("recovery", partial(recovery.recover_from_deaths, node), 0.2),
        repeat("silent instances", partial(recovery.end_silent_instances, node), 0.4),
        repeat("unserved", recovery.Unserved(node).report, 2),
        repeat("expiry review", ExpiryReview(node).run_once, 5),
        repeat("history index", partial(index_history, node), 30),
        repeat("monitor", partial(monitor.measure, node), 5),
        repeat("pruning", partial(pruning.prune, node), 30),
    ):
        await node.stopping.wait()
    node.heartbeat.me.scans = False
