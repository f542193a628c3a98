"""Every page, and the commands that no other topic times, at a usual size and at ten times that.

The usual installation has about 25 users, agents, policies, versions of one policy and grants, 50 keys,
500 sessions and tool definitions, 1,000 settled approvals, 5 destinations and 11,000 records. The usual
policy file has 100 rules and tests, a held edit 1,000 lines, a transcript 1,000 calls and a folder to apply
100 agents. A command's time includes starting Python, and Django if it needs that.
"""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks import editor, ledger, verify
from benchmarks.harness import Row, best_seconds
from custos.selection.store import Store
from tests.site.routes import ROUTES
from tests.support.instance import CUSTOS, Instance, eventually

USUAL = 25
RECORDS_EACH, RULES_EACH, LINES_EACH = 400, 4, 40
IMPORTED = (
    "import sys; sys.path.insert(0, root); from benchmarks.interfaces import {0} as f; result = f(*args)"
)
IDLE = "from ledger.models import Job; result = not any(job.is_open for job in Job.objects.defer('result'))"
DEMO_GREETING = "The demo is running"
#: Timed beside the addresses in `ROUTES`.
VARIANTS = [
    "/?period=month",
    "/approvals/history/?q=nothing",
    "/approvals/grants/?ended",
    "/approvals/{edit}/",
    "/approvals/{edit}/arguments/",
    "/ledger/report.html",
    "/healthz",
    "/readyz",
]

Times = Iterator[tuple[str, float]]


def build_scene() -> dict[str, Any]:
    from policies.models import Simulation
    from tests.site import scene

    values = scene.build()
    Simulation.objects.update(author="all")  # The user who asks for every page.
    return values


def grow(start: int, stop: int) -> None:
    from custos_base.db import write
    from ledger import recording, sealing
    from tests.ledger.events import POLICY_FILES
    from tests.site import crowd

    crowd.grow(range(start, stop))
    recording.keep_policy(POLICY_FILES)
    for number in range(start, stop):
        with write():
            recording.record(*ledger.calls(number * RECORDS_EACH // 2, RECORDS_EACH // 2))
        sealing.seal_waiting()


def inside(instance: Instance, function: str, *args: int) -> Any:
    """Run a function of this module in the installation's own process."""
    return instance.python(IMPORTED.format(function), root=str(Path(__file__).parent.parent), args=args)


def hold_edit(instance: Instance, size: int) -> int:
    """Hold a long edit that changes every tenth line, and return its approval's id."""
    old = [f"    total_{n % 97} = add(total, {n})" for n in range(size * LINES_EACH)]
    new = [line if n % 10 else f"{line}  # checked" for n, line in enumerate(old)]
    with instance.gate("id: edits\ndefault: needs_approval\n", f"editor-{size}") as gate:
        args = {"old_string": "\n".join(old), "new_string": "\n".join(new)}
        gate.authorize("edit_file", args, id="edit", wait=0)
    return instance.python("from approvals.models import Approval; result = Approval.objects.latest('pk').pk")


def pages(instance: Instance, values: dict[str, Any]) -> Times:
    headers = {"Authorization": f"Bearer {instance.token('all')}"}
    with httpx.Client(base_url=instance.url, headers=headers, timeout=120, trust_env=False) as http:
        http.get(instance.login_link("all"))
        routes = [row.address for row in ROUTES if row.method == "GET" and row.answer is None]
        for address in [*routes, *VARIANTS]:

            def get(path: str = address.format(**values)) -> None:
                assert http.get(path).status_code in (200, 302), path

            yield f"`{address}`", best_seconds(get, 1 if "report" in address or ".gz" in address else 3)


def write_files(folder: Path, size: int) -> None:
    """What the commands that need no server read."""
    rules = size * RULES_EACH
    calls = [{"tool": f"tool_{n}", "args": {"amount": 1}} for n in range(rules)]
    tests = "".join(f"  - {json.dumps({'call': call, 'expect': 'allow'})}\n" for call in calls)
    (folder / "policy.yaml").write_text(f"{editor.policy('timed', rules)}tests:\n{tests}")
    (folder / "calls.json").write_text(json.dumps(calls))
    lines = (f"grep -n name{n} src/f{n}.py | head && make t{n}" for n in range(size * LINES_EACH))
    uses = ({"type": "tool_use", "name": "Bash", "input": {"command": line}} for line in lines)
    for name in "transcripts", "applied":
        (folder / name).mkdir(exist_ok=True)
    entries = (json.dumps({"cwd": "/project", "message": {"content": [use]}}) + "\n" for use in uses)
    (folder / "transcripts/one.jsonl").write_text("".join(entries))
    (folder / "applied/agents.yaml").write_text(
        "".join(f"a{size}-{n}: {{policy: scene}}\n" for n in range(rules))
    )
    verify.make_export(folder / f"local-{size}", size * RECORDS_EACH)
    scores = Store(folder / "scores")
    for call in calls:
        scores.learn(str(call["tool"]), 1, 0.1)
    scores.close()


def commands(instance: Instance, size: int, edit: int) -> Times:
    write_files(instance.folder, size)
    named = {"NAME": f"new-{size}", "URL": instance.url, "FILE": f"local-{size}/ledger.jsonl"}
    named["MANY"] = str(size * RECORDS_EACH)
    for command in (
        "user add NAME --role reviewer",
        "user token NAME",
        "user link NAME",
        "user list",
        "agent add NAME --policy scene",
        "agent key NAME",
        "agent revoke NAME",
        "agent pause --all",
        "agent resume --all",
        "agent list",
        "policy publish policy.yaml",
        "policy list",
        "policy replay scene",
        "policy lint policy.yaml",
        "policy test policy.yaml",
        "policy starter coding-agent",
        "policy schema",
        "check --policy policy.yaml --tool-calls @calls.json",
        "check --transcripts transcripts",
        "apply applied",
        "tail --no-follow --lines MANY",
        "scores --store scores",
        "coverage",
        "receipt granted receipt.json --agent scene-bot",
        "verify-receipt receipt.json",
        "report out.html",
        "report out.json",
        "witness URL --dir witness",
        "audit verify --ledger FILE",
        "doctor",
        "rotate-key",
    ):
        words = [named.get(word, word) for word in command.split()]
        # These two exit 1 on what they find: the fill has calls from before any gate was watching.
        must_pass = words[0] not in ("coverage", "doctor")
        yield f"`custos {command}`", best_seconds(partial(instance.run, *words, check=must_pass), 1)
    remote = {**instance.env, "CUSTOS_URL": instance.url, "CUSTOS_TOKEN": instance.token("all")}
    for command in "approvals list", "approvals show ID", "approvals approve ID", "export out":
        words = command.replace("ID", str(edit)).split()
        run = partial(
            subprocess.run,
            [*CUSTOS, *words],
            env=remote,
            cwd=instance.folder,
            capture_output=True,
            check=True,
        )
        yield f"`custos {command}`, over the API", best_seconds(run, 1)
    instance.stop()
    yield "`custos serve`, until it answers", best_seconds(instance.start, 1)
    yield "`custos demo`, until it answers", demo_seconds(instance)


def demo_seconds(instance: Instance) -> float:
    """It makes an installation of its own, on a free port."""
    greetings, start = instance.log.read_text().count(DEMO_GREETING), time.perf_counter()
    with instance.spawn("demo") as demo:
        try:
            eventually(lambda: instance.log.read_text().count(DEMO_GREETING) > greetings, timeout=120)
            return time.perf_counter() - start
        finally:
            demo.terminate()


def run(quick: bool) -> Iterable[Row]:
    usual, filled, measured = USUAL // 5 if quick else USUAL, 0, []
    with tempfile.TemporaryDirectory() as folder, Instance(folder) as instance:
        instance.env["CUSTOS_PUBLIC_URL"] = instance.url
        values = inside(instance, "build_scene")
        for size in usual, 10 * usual:
            inside(instance, "grow", filled, size)
            filled, values["edit"] = size, hold_edit(instance, size)
            values["job"] = instance.python("from ledger import jobs; result = jobs.ask('bundle', by=BY).pk")
            eventually(lambda: instance.python(IDLE), timeout=120, interval=0.2)
            measured.append(dict([*pages(instance, values), *commands(instance, size, values["edit"])]))
    for work, seconds in measured[1].items():
        yield Row(work, seconds * 1000, "ms", measured[0][work] * 1000, "usual size", lower_is_better=True)
