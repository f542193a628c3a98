"""Runs `inside/check_*.py`, each on its real framework, against local gates and a real server.

`ADAPTER_CHECKS` selects among those checks, as `-k` does.
"""

import json
import os
import subprocess
import tomllib
from itertools import product
from pathlib import Path

import pytest

from tests.adapters.environments import NEWEST, RELEASES, ROOT, environment, python_for
from tests.support.instance import unique

INSIDE = Path(__file__).with_name("inside")


@pytest.mark.installs
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("framework", "release"), [*product(RELEASES, ["lowest"]), *product(NEWEST, ["newest"])]
)
def test_the_adapter_holds_on_the_real_framework(framework, release, instance, tmp_path):
    agent = unique("adapters")
    server = {
        "agent": agent,
        "url": instance.url,
        "key": instance.agent((INSIDE / "policy.yaml").read_text(), agent),
        "reviewer": instance.reviewer_token,
    }
    command = [
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-c",
        INSIDE / "pytest.ini",
        "-k",
        os.environ.get("ADAPTER_CHECKS", ""),
        "--basetemp",
        tmp_path / "work",
    ]
    done = subprocess.run(
        [python_for(framework, release == "newest"), *command, INSIDE / f"check_{framework}.py"],
        env={**environment(tmp_path), "CUSTOS_TEST_SERVER": json.dumps(server)},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(done.stdout[-20_000:], done.stderr[-5000:])
    assert done.returncode == 0


def test_each_adapters_extra_allows_only_the_range_that_is_tested():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for framework, pin in RELEASES.items():
        if framework in NEWEST:
            pin = f"{pin.replace('==', '>=')},<={NEWEST[framework].partition('==')[2]}"
        assert pin in extras[framework.replace("_", "-")]
