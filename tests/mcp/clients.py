"""The official Python and TypeScript clients."""

import json
import subprocess

from mcp import StdioServerParameters

from tests.conftest import program
from tests.mcp.node import official
from tests.mcp.support import HERE


def over_stdio(setup, command):
    program, *arguments = setup.proxy("--", *command)
    return StdioServerParameters(command=program, args=arguments, env=setup.env)


def typescript(library, calls, **target):
    given = json.dumps({"packages": str(official()), "library": library, "calls": calls, **target})
    done = subprocess.run(
        [program("node"), HERE / "ts_client.cjs"], input=given, stdout=subprocess.PIPE, text=True
    )
    assert done.returncode == 0
    return json.loads(done.stdout)
