"""Foreign keys that would stop an expiry's `delete`.

Django and SQLAlchemy carry out their cascades in Python, and leave the foreign key without one. So
a model that deletes cleanly in the application can be one that Lapse cannot delete.
"""

from lapse_runtime.postgres.pool import Session

# Follows real cascades, since the delete is also stopped by what refers to a row that goes with it.
_WITHOUT_CASCADE = """
WITH RECURSIVE deleted (relation) AS (
    SELECT $1::text::regclass::oid
    UNION
    SELECT conrelid FROM pg_constraint JOIN deleted ON confrelid = relation WHERE confdeltype = 'c'
)
SELECT DISTINCT conrelid::regclass::text FROM pg_constraint JOIN deleted ON confrelid = relation
WHERE confdeltype IN ('a', 'r') AND conparentid = 0 ORDER BY 1
"""


async def cascade_notes(session: Session, table: str) -> list[str]:
    if not (children := [name for [name] in await session.fetch(_WITHOUT_CASCADE, table)]):
        return []
    return [
        f"A row that {', '.join(children)} still refers to cannot be deleted, and will be parked: "
        "the foreign key has no ON DELETE rule, and Lapse does not run an ORM's cascades. Add "
        "ON DELETE CASCADE in the database, or delete through the ORM in a remote action."
    ]
