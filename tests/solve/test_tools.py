"""`kerneljudge mcp`, through the SDK's own client."""

import asyncio
import os
import re
import sys

import pytest

mcp = pytest.importorskip("mcp")

PROBLEM = "import torch\nreference = lambda x: x * 2\nget_inputs = lambda: [torch.randn(64)]\n"


@pytest.mark.slow
def test_every_tool_is_listed_and_works(tmp_path):
    root = tmp_path / "project"
    root.mkdir()
    (root / "quick.py").write_text(f"{PROBLEM}candidate = lambda x: x + x")
    (root / "slow.py").write_text("import time\ncandidate = lambda x: time.sleep(0.001) or x + x")
    (root / "wrong.py").write_text("candidate = lambda x: x.abs() * 2")
    (tmp_path / "outside.py").write_text(PROBLEM)
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    (root / "imports.py").write_text("import link")
    command = {"command": sys.executable, "args": ["-m", "kerneljudge", "mcp"]}

    async def session():
        server = mcp.StdioServerParameters(**command, cwd=root, env=dict(os.environ))
        async with mcp.Client(server) as client:

            async def call(name, refused=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == refused, result
                return result.content[0].text

            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {"judge_kernel", "compare_kernels", "reproduce_failure"}
            judged = await call("judge_kernel", kernel="wrong.py", problem="quick.py")
            assert judged.startswith("Run 1.") and "Verdict: wrong" in judged
            assert "Reproduces one failure" in await call("reproduce_failure", run=1)
            compared = await call("compare_kernels", before="quick.py", after="slow.py")
            assert re.search(r"Speedup over before: .*; slower\)", compared)
            assert compared.count("Verdict: pass") == 2
            for path in ("../outside.py", str(tmp_path / "outside.py"), "link.py", "imports.py"):
                assert "leads outside" in await call("judge_kernel", refused=True, kernel=path)

    asyncio.run(session())
