import pytest

from tests.remote.service import Service


@pytest.fixture
async def service(fleet):
    await fleet.sql.execute("CREATE TABLE counter (key text PRIMARY KEY, n integer NOT NULL)")
    return Service(fleet)
