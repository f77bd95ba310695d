from lapse_runtime.postgres.array_codecs import BUILT_IN


async def test_built_in_arrays_have_their_ids_and_need_no_look_up(fleet):
    async with fleet.db.session() as session:
        for name, *ids in BUILT_IN:
            query = f"SELECT oid, typarray, $1::{name}[] FROM pg_type WHERE typname = '{name}'"
            assert list(await session.fetchrow(query, [None])) == [*ids, [None]]
        statements = await session.fetch("SELECT statement FROM pg_prepared_statements")
    assert not any("typeinfo_tree" in text for [text] in statements)
