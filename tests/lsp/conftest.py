"""Each module starts a `server` of its own, which all of its tests share."""

import pytest_asyncio


@pytest_asyncio.fixture(loop_scope="module")
async def editor(server, project):
    async with server.working_in(project):
        yield server
