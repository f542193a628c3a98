"""A worker's start. The races that end it are rare, so the tests look for what makes each possible."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.instance import Instance, eventually

WATCHER = """
import json, os, sys, threading

def note(*facts):
    with open(os.environ["NOTES"], "a") as notes:
        print(json.dumps([os.getpid(), *facts]), file=notes)

def watch(event, args):
    if event in ("os.putenv", "os.unsetenv"):
        note("set", os.fsdecode(args[0]), [thread.name for thread in threading.enumerate()])
    elif event == "import" and args[0].startswith(("celery.", "kombu.")):
        note("import", args[0], threading.current_thread().name)

sys.addaudithook(watch)

from celery import signals

@signals.task_prerun.connect
def at_work(**_):
    note("task", None, None)
"""


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worker")
    (folder / "sitecustomize.py").write_text(WATCHER)
    path = folder / "notes"
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    with Instance(folder, env={"NOTES": str(path), "PYTHONPATH": paths}):
        eventually(lambda: '"task"' in path.read_text(), timeout=120)
    everyone = [json.loads(line) for line in path.read_text().splitlines()]
    worker = next(pid for pid, kind, *_ in everyone if kind == "task")
    return [facts for pid, *facts in everyone if pid == worker]


def test_the_environment_is_set_before_other_threads_can_read_it(notes):
    beside = {thread for kind, _, threads in notes if kind == "set" for thread in threads}
    assert beside - {"custos-parent"} == {"MainThread"}


def test_beat_imports_celery_only_after_the_main_thread_has(notes):
    importers = [thread for kind, _, thread in notes if kind == "import"]
    assert "MainThread" not in importers[importers.index("custos-beat") :]


def test_a_version_with_other_sweeps_has_a_queue_of_its_own(instance):
    def queue(before=""):
        code = f"{before}from custos_site.celery import app; print(app.conf.task_default_queue)"
        return subprocess.check_output([sys.executable, "-c", code], env=instance.env)

    assert queue() == queue() != queue("from custos_base.sweeps import sweep; sweep(every=1)(lambda: 0); ")
