"""Telling asyncpg about PostgreSQL's own array types, which it would otherwise look up.

It does so on each connection and for each type, with a query that takes longer than opening the
connection did. A busy fleet that opened more connections would be seconds late.
"""

import asyncpg

# The name of the element type, its id, and the array's id. These are the same on every server.
BUILT_IN = [
    ("bool", 16, 1000),
    ("bytea", 17, 1001),
    ("int2", 21, 1005),
    ("int4", 23, 1007),
    ("int8", 20, 1016),
    ("tid", 27, 1010),
    ("float4", 700, 1021),
    ("float8", 701, 1022),
    ("timestamptz", 1184, 1185),
    ("uuid", 2950, 2951),
    ("jsonb", 3802, 3807),
]
_DESCRIPTIONS = [
    {"oid": array, "ns": "pg_catalog", "name": name, "elemtype": element, "elemdelim": ","}
    | dict.fromkeys(["basetype", "range_subtype", "attrtypoids"])
    for name, element, array in BUILT_IN
]


def register(connection: asyncpg.Connection[asyncpg.Record]) -> None:
    connection.get_settings().register_data_types(_DESCRIPTIONS)
