"""What can be checked of deploy/ without running a container or a unit."""

import subprocess
import sys
import tomllib
from pathlib import Path

from tests.conftest import program

ROOT = Path(__file__).parents[2]


def test_systemd_accepts_the_units(tmp_path):
    for unit in (ROOT / "deploy/systemd").iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/custos/bin/custos", sys.executable))
    units = [tmp_path / "custos@8787.service", tmp_path / "custos-worker@1.service"]
    done = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert done.returncode == 0 and "custos" not in done.stderr, done.stderr


def test_the_image_s_context_holds_all_that_the_wheel_is_built_from():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    admitted = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line[:1] == "!"}
    assert {*wheel["packages"], *wheel["force-include"]} <= admitted
