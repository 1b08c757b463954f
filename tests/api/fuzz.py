"""Schemathesis against a server of our own, on loopback, over a log that is thrown away."""

import asyncio
import sys
import tempfile
from pathlib import Path

from tests.support.api import serving

SCHEMA = Path(__file__).parents[2] / "schemas/openapi.json"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
# Made-up names find nothing, so most requests are given real ones.
CONFIG = """
[dictionaries.runs]
values = ["refund", "shaky", "parent", "team/chat", "parent::1"]
[dictionaries.graphs]
values = ["refund", "shaky", "parent", "team/chat"]
[dictionaries.waits]
values = ["approval", "mail"]

[parameters]
"path.run" = { dictionary = "runs", probability = 0.8 }
"body.graph" = { dictionary = "graphs", probability = 0.8 }
"body.name" = { dictionary = "waits", probability = 0.8 }
"query.timeout" = 0.01

[[operations]]
include-operation-id = "stream"  # that of a live run has no end
parameters = { "path.run" = "ended" }
"""


async def main(schemathesis: str, seconds: str = "60") -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schemathesis.toml").write_text(CONFIG)
        async with serving({"log": f"sqlite:///{folder}/plait.db"}) as api:
            for graph in "refund", "shaky", "parent", "team/chat":
                await api.settled(graph, graph)
            await api.settled("team/chat", "ended", signal={"name": "mail", "value": ["bye"]})
            fuzzer = await asyncio.create_subprocess_exec(
                *(schemathesis, "run", SCHEMA, "--url", str(api.http.base_url)),
                *("--header", f"Authorization: {api.http.headers['Authorization']}"),
                *("--checks", f"{CHECKS},response_schema_conformance", "--max-time", seconds),
                cwd=folder,
            )
            try:
                return await asyncio.wait_for(fuzzer.wait(), int(seconds) + 60)
            finally:
                if fuzzer.returncode is None:
                    fuzzer.kill()


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
