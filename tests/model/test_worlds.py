"""Generated tables, definitions, migrations and handlers. `make chaos` runs many more."""

import os

import pytest

from tests.model.checking import play
from tests.support.fleet import Fleet
from tests.support.released import unpack_first_release

WORLDS = int(os.environ.get("MODEL_WORLDS", "2"))
FIRST_SEED = int(os.environ.get("MODEL_SEED", "1"))


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + WORLDS))
async def test_only_due_rows_change_each_once_with_exact_values(fleet, seed):
    rows, breaches = await play(fleet, seed, tables=16, processes=1 + seed % 2)
    assert not breaches, "\n".join(breaches[:10])
    assert rows > 100


@pytest.mark.slow
async def test_it_finds_that_the_first_release_changed_rows_that_were_not_due(
    tmp_path, database_url
):
    async with Fleet(tmp_path, database_url) as fleet:
        fleet.environment |= unpack_first_release(tmp_path)
        _, breaches = await play(fleet, seed=1, tables=16, is_polite=True)
    assert any(each.startswith("a bystander was touched") for each in breaches)
