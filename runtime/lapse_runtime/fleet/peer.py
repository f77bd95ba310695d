"""What an instance tells the others about itself."""

import msgspec

from lapse_runtime.store.catalog import Catalog
from lapse_schemas.hints import SourceId


class Peer(msgspec.Struct):
    name: str
    scans: bool = False
    partitions: list[int] = []
    handlers: list[str] = []
    has_kafka: bool = False
    role: str = ""
    vetoes: list[tuple[str, str]] = []

    def reaches(self, worker: Peer) -> bool:
        """Whether our hints get there. A standalone process has a channel all to itself."""
        is_private = "standalone" in (self.role, worker.role)
        return bool(worker.partitions) and (worker.name == self.name or not is_private)

    def can_serve(self, source: SourceId, catalog: Catalog) -> bool:
        return not self.lacks(source, catalog)

    def lacks(self, source: SourceId, catalog: Catalog) -> str | None:
        """If this worker may not act on a source, what to say should that hold for all of them."""
        if not (action := catalog.action_run_by(source)):
            return None
        kind, cannot = catalog.actions[action].kind, "No running worker can run the action"
        if kind == "python" and action not in self.handlers:
            return (
                f"{cannot} {action!r}. Start one with it in its LAPSE_APP. If it is gone for good, "
                f"run `lapse forget {action}`."
            )
        if kind == "publish" and not self.has_kafka:
            return f"{cannot} {action!r}. Start one with LAPSE_KAFKA_BROKERS."
        for veto in catalog.vetoes_of(action):
            if (action, veto) not in self.vetoes and ("", veto) not in self.vetoes:
                return (
                    f"{cannot} {action!r}. Start one with the veto hook {veto!r} in its LAPSE_APP. "
                    f"If that is gone for good or has another name, run `lapse forget {veto}`."
                )
        return None
