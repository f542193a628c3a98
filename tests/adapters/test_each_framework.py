"""Runs `inside/check_*.py`, each on its real framework, against local gates and a real server."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.adapters.environments import RELEASES, ROOT, environment, python_for
from tests.support.instance import unique

INSIDE = Path(__file__).with_name("inside")


@pytest.mark.frameworks
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("framework", RELEASES)
def test_the_adapter_holds_on_the_real_framework(framework, instance, tmp_path):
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
        "--basetemp",
        tmp_path / "work",
    ]
    done = subprocess.run(
        [python_for(framework), *command, INSIDE / f"check_{framework}.py"],
        env={**environment(tmp_path), "CUSTOS_TEST_SERVER": json.dumps(server)},
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    print(done.stdout[-20_000:], done.stderr[-5000:])
    assert done.returncode == 0


def test_each_adapter_has_an_extra_that_starts_at_the_tested_release():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for framework, pin in RELEASES.items():
        (requirement,) = extras[framework.replace("_", "-")]
        assert requirement.startswith(pin.replace("==", ">=").removesuffix(".0") + ",<")
