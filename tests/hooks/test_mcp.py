import asyncio
import os

import pytest
from helpers import ICE, texts, write
from mcp import Client, MCPError, StdioServerParameters


def test_the_official_client_drives_every_tool(vault, project):
    write(project, {"a.py": "def zebra():\n    return 1\n"})
    write(vault.path, {"notes/deep/page.md": "A page.\n"})
    vault.ingest(project)
    rule = vault.remember("Never deploy on Fridays.", rule=True)

    async def drive():
        server = StdioServerParameters(command=ICE[0], args=[*ICE[1:], "mcp", "--agent", "codex"], env=dict(os.environ))
        async with Client(server) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"context", "search", "show", "remember", "review", "forget", "why"}
            context = await call("context", query="zebra")
            assert rule.text in context and "def zebra" in context
            assert "a.py:1-2" in await call("search", query="zebra")
            assert "return 1" in await call("show", reference="a.py", grep="return")
            id_ = (await call("remember", text="The zebra is called Zed.")).split()[1]
            assert "agent:codex" in await call("why", id=id_)
            assert "Zed" in (await client.read_resource("ice://vault/NOTES.md")).contents[0].text
            assert "A page." in (await client.read_resource("ice://vault/notes/deep/page.md")).contents[0].text
            with pytest.raises(MCPError):
                await client.read_resource("ice://vault/notes/../local/sources.json")
            await call("forget", id=id_)
            assert "INBOX.md" in await call("remember", text="Always deploy on Fridays.", rule=True)
            assert "cannot remove a rule" in await call("forget", fails=True, id=rule.id)
            assert "No memory has the id" in await call("why", fails=True, id="nothing")

    asyncio.run(drive())
    assert texts(vault.memories()) == [rule.text, "Always deploy on Fridays.", "A page."]
