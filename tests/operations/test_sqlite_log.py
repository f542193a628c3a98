"""The embedded profile keeps its connections open, so nothing empties SQLite's log unless Custos does."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.instance import Instance, eventually

pytestmark = pytest.mark.slow


def test_the_log_is_emptied_when_idle_and_at_the_stop(tmp_path):
    with Instance(tmp_path, postgres="") as server:
        log = server.home / "custos.sqlite3-wal"
        with server.gate("version: 1\nid: open\ndefault: allow\nrules: []\n") as gate:
            assert gate.call("first", {}, dict)
            assert log.stat().st_size
            eventually(lambda: not log.stat().st_size, timeout=90)
            assert gate.call("second", {}, dict)
    alone = shutil.copy(server.home / "custos.sqlite3", tmp_path / "alone.sqlite3")
    with closing(sqlite3.connect(alone)) as database:
        assert database.execute("SELECT count(*) FROM decisions_call").fetchall() == [(2,)]
