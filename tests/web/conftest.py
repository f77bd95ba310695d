import httpx
import pytest
from pydantic import SecretStr

from lapse.web import web_app
from lapse_runtime.fleet.node import Node
from tests.web.shop import ADMIN, TOKEN, open_shop


@pytest.fixture
async def shop(fleet):
    return await open_shop(fleet)


@pytest.fixture
async def api(shop):
    """The web application in this process, which is quicker than starting one."""
    node = Node(shop.settings.model_copy(update={"api_token": SecretStr(TOKEN)}), "api")
    transport = httpx.ASGITransport(web_app(node))
    # Entered by hand: a fixture's two halves run in different tasks, which `joined` cannot span.
    async with (
        node.db,
        node.heartbeat.beating(),
        httpx.AsyncClient(transport=transport, base_url="http://lapse", headers=ADMIN) as client,
    ):
        client.node = node
        yield client
