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

    def reaches(self, worker: "Peer") -> bool:
        """Whether our hints get there. A standalone process has a channel all to itself."""
        is_private = "standalone" in (self.role, worker.role)
        return bool(worker.partitions) and (worker.name == self.name or not is_private)

    def can_serve(self, source: SourceId, catalog: Catalog) -> bool:
        action = catalog.action_run_by(source)
        match action and catalog.actions[action].kind:
            case "python":
                return action in self.handlers
            case "publish":
                return self.has_kafka
        return True
