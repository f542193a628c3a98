"""The cases of the topic `features`. In each, one thing has the size `n`."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks import documents

Json = dict[str, Any]
SDK, HOOK, GATEWAY = ("local", "server"), ("hook",), ("gateway",)
TOKEN = "ghp_" + "a1" * 18


@dataclass(frozen=True)
class Case:
    """One call is timed, from the question until its output has been screened."""

    name: str
    usual: int
    args: Callable[[int], Json] = lambda n: {"id": n}
    #: The policy's keys, beside `default: allow`. None stands for the coding starter.
    policy: Callable[[int], Json] | None = lambda n: {}
    tool: str = "act"
    output: Callable[[int], Any] = lambda n: "done"
    #: Options of the SDK's call.
    options: Callable[[int], Json] = lambda n: {}
    #: Gets the client and `n`, before the call.
    prepare: Callable[[Any, int], object] = lambda client, n: None
    #: Is timed in place of the call.
    instead: Callable[[Any, int], object] | None = None
    #: How many servers the gateway has, and how many tools, resources and prompts each lists.
    servers: Callable[[int], tuple[int, int]] = lambda n: (1, 1)
    allowed: bool = True
    through: tuple[str, ...] = SDK + HOOK + GATEWAY


def each(pattern: str, n: int, between: str = " ") -> str:
    return between.join(pattern.replace("#", str(number)) for number in range(n))


def items(pattern: str, n: int) -> list[str]:
    return each(pattern, n, "\0").split("\0")


@cache
def _documents() -> str:
    return "\n".join(documents.gather([]).values()).replace("\0", "")


def prose(kilobytes: int) -> str:
    return (_documents() * (1000 * kilobytes // len(_documents()) + 1))[: 1000 * kilobytes]


def rows(n: int) -> list[Json]:
    return [{"id": i, "name": f"Customer {i}", "mail": f"c{i}@example.com", "tags": ["a"]} for i in range(n)]


def shell(name: str, usual: int, line: Callable[[int], str], **more: Any) -> Case:
    more = {"through": SDK + HOOK, **more}
    return Case(f"shell: {name}", usual, lambda n: {"command": line(n)}, None, "Bash", **more)


def patch(text: str) -> Json:
    return {"command": f"*** Begin Patch\n{text}\n*** End Patch"}


def denying(conditions: Callable[[int], list[Json]]) -> Callable[[int], Json]:
    return lambda n: {
        "rules": [{"id": f"r{i}", "when": when, "decision": "deny"} for i, when in enumerate(conditions(n))]
    }


def fill_workspace(client: Any, n: int) -> None:
    for number in range(n):
        file = Path(client.workspace, f"src/package{number // 400}/part{number // 20}/file{number}.py")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("pass\n")


def change_files(client: Any, n: int) -> None:
    fill_workspace(client, n)
    subprocess.run(["git", "-C", client.workspace, "add", "--intent-to-add", "."], check=True)


def in_workspace(name: str, line: str) -> Case:
    return shell(f"files under {name}", 2000, lambda n: line, prepare=fill_workspace, through=HOOK)


def earlier_calls(tool: str, output: Any = "done", **options: str) -> Callable[[Any, int], object]:
    return lambda client, n: [
        client.call(tool, {"id": -i, "amount": 1}, output, **{k: f"{v}{i}" for k, v in options.items()})
        for i in range(n)
    ]


def limit(number: int, **more: Any) -> Json:
    return {"id": f"l{number}", "sum": "args.amount", "max": 10**9, "per": "24h", "by": [], **more}


def paying(n: int) -> Json:
    return {"id": n, "amount": 1}


def after(tool: str) -> Json:
    return {"after": {"tool": tool, "same": {"args.id": "args.id"}, "within": "1h"}}


def scanning(n: int) -> Json:
    return {"on_taint": "rules", "taints_when": {"tool": "act"}}


def masking(n: int) -> Json:
    return {"redact": True}


def vouching(n: int) -> Json:
    trusted = {"risk": "low", "output": "trusted"}
    return {"tools": {"find": trusted, "act": {**trusted, "targets": ["to"]}}}


def listing(kind: str) -> Case:
    def list_all(client: Any, n: int) -> None:
        assert len(client.listed(kind)) == 4 * client.items

    name = f"{kind} that each of 4 servers lists"
    return Case(name, 100, instead=list_all, servers=lambda n: (4, n), through=GATEWAY)


def fetching(method: str, key: str, value: str) -> Case:
    def fetch(client: Any, n: int) -> None:
        assert "result" in client.wire.request(method, **{key: value})

    return Case(
        f"items listed, for `{method}`", 100, instead=fetch, servers=lambda n: (4, n), through=GATEWAY
    )


def hold_many(client: Any, n: int) -> None:
    for number in range(n + 3):
        assert client.gate.authorize("act", {"id": number}, id=f"job-{number}", wait=0).status == "pending"


def resume(client: Any, n: int) -> None:
    assert client.gate.resume(f"job-{n}", wait=0).status == "pending"


def add_conversations(client: Any, n: int) -> None:
    client.add_sessions(n)
    (client.folder / "transcript").write_text(each('{"uuid": "#", "text": "Some words."}', 700 * n, "\n"))


def read_yielded(client: Any, n: int) -> None:
    words = prose(200).split(" ")[:n]
    assert len(list(client.gate.call("act", {}, lambda: (f"{word} " for word in words)).result)) == n


def holding(n: int) -> Json:
    return {"default": "needs_approval", "approval": {"show": ["args"]}}


CASES = [
    shell("commands in a row", 50, lambda n: each("grep -n x src/f#.py", n, " && ")),
    shell("stages of a pipe", 20, lambda n: "cat a.txt | " + each("grep -v x#", n, " | ")),
    shell("files removed", 200, lambda n: "rm " + each("build/f#.o", n)),
    shell("changes of folder", 20, lambda n: each("cd d# && ls && cd ..", n, " && ")),
    shell("variables", 50, lambda n: each('V#=src/f#.py; cat "$V#"', n, "; ")),
    shell("branches", 10, lambda n: each("if test -f f#; then A=a#; else A=b#; fi; cat $A", n, "\n")),
    shell("items of a loop", 20, lambda n: f'for f in {each("f#.py", n)}; do cat "$f"; done'),
    shell("nested substitutions", 2, lambda n: "echo $(" * n + "pwd" + ")" * n),
    shell("lines of a here-document", 200, lambda n: f"cat >a.py <<'END'\n{each('x# = #', n, chr(10))}\nEND"),
    shell("commands of a sed script", 50, lambda n: f"sed -i '{each('s/a#/b#/g', n, ';')}' a.py"),
    shell(
        "globs",
        20,
        lambda n: "ls " + each("src/*/part#/*.py", n),
        prepare=lambda c, n: fill_workspace(c, 2000),
    ),
    shell(
        "searches", 3, lambda n: each("grep -r x# .", n, "; "), prepare=lambda c, n: fill_workspace(c, 2000)
    ),
    in_workspace("`grep -r`", "grep -rn TODO ."),
    in_workspace("a glob", "cat src/*/*/*.py"),
    in_workspace("`find`", "find . -name '*.py' | xargs wc -l"),
    shell("files in `git diff`", 200, lambda n: "git diff", prepare=change_files, through=HOOK),
    Case(
        "KB of a written file",
        100,
        lambda n: {"file_path": "a.md", "content": prose(n)},
        None,
        "Write",
        through=SDK + HOOK,
    ),
    Case(
        "files of a patch",
        50,
        lambda n: patch(each("*** Add File: f#.py\n+pass", n, "\n")),
        None,
        "apply_patch",
        through=SDK + HOOK,
    ),
    Case(
        "rules on paths",
        100,
        lambda n: {"path": f"/srv/open/{n}"},
        denying(lambda n: [{"args.path": {"under": p}} for p in items("/srv/vault#", n)]),
    ),
    Case(
        "addresses in a rule and in a call",
        50,
        lambda n: {"to": items("a#@open.example", n)},
        denying(lambda n: [{"args.to": {"some": {"in": items("p#@corp.example", n)}}}]),
    ),
    Case(
        "items of a reference and of a call",
        100,
        lambda n: {"to": items("a#@open.example", n), "barred": items("p#@corp.example", n)},
        denying(lambda n: [{"args.to": {"some": {"in": "$args.barred"}}}]),
    ),
    Case(
        "groups of a user, with a rule each",
        10,
        policy=denying(lambda n: [{"user.groups": g} for g in items("barred#", n)]),
        options=lambda n: {"user": {"id": "ann", "groups": items("team#", min(n, 100))}},
        through=SDK,
    ),
    Case("limits on a call", 10, paying, lambda n: {"limits": [limit(i) for i in range(n)]}),
    Case(
        "users under a limit",
        200,
        paying,
        lambda n: {"limits": [limit(0, by=["user.id"])]},
        options=lambda n: {"user": "ann"},
        prepare=earlier_calls("act", user="u"),
        through=SDK,
    ),
    Case("`after` clauses", 10, paying, denying(lambda n: [after(tool) for tool in items("t#", n)])),
    Case(
        "earlier calls for `after`",
        200,
        paying,
        denying(lambda n: [after("find")]),
        prepare=earlier_calls("find"),
        through=SDK + GATEWAY,
    ),
    Case("tainted sessions", 200, policy=scanning, prepare=earlier_calls("act", session="s"), through=SDK),
    Case(
        "sessions on the machine, at a prompt",
        200,
        prepare=lambda client, n: client.add_sessions(n),
        instead=lambda client, n: client.prompt("Go on"),
        through=HOOK,
    ),
    Case(
        "sessions on the machine, and 25 KB each of a fork's transcript",
        20,
        prepare=add_conversations,
        instead=lambda client, n: client.fork(client.folder / "transcript"),
        through=HOOK,
    ),
    Case("held calls, at `resume`", 8, policy=holding, prepare=hold_many, instead=resume, through=SDK),
    Case(
        "KB of a held call under `show`",
        50,
        lambda n: {"text": prose(n)},
        holding,
        allowed=False,
        through=SDK,
    ),
    Case(
        "rows under `record`",
        500,
        lambda n: {"rows": rows(n)},
        lambda n: {"rules": [{"id": "r", "decision": "allow", "record": ["args.rows"]}]},
    ),
    Case(
        "rows under `has_credential`",
        500,
        lambda n: {"rows": rows(n)},
        denying(lambda n: [{"args": {"has_credential": True}}]),
    ),
    Case("KB scanned", 200, policy=scanning, output=prose),
    Case("rows scanned", 1000, policy=scanning, output=rows),
    Case("KB masked", 200, policy=masking, output=prose),
    Case("rows masked", 1000, policy=masking, output=rows),
    Case("words yielded", 1000, policy=lambda n: scanning(n) | masking(n), instead=read_yielded, through=SDK),
    Case("secrets masked", 500, policy=masking, output=lambda n: each(f"KEY#={TOKEN}", n, "\n")),
    Case(
        "patterns under `redact`, on 200 KB",
        5,
        policy=lambda n: {"redact": {"patterns": items(r"\bID#-\d{6}\b", n)}},
        output=lambda n: prose(200),
    ),
    Case("KB of trusted output", 200, policy=vouching, output=prose),
    Case(
        "words of a trusted tool's call, with 200 KB of output",
        50,
        lambda n: {"query": " ".join(prose(100).split()[:n])},
        vouching,
        output=lambda n: prose(200),
    ),
    Case(
        "earlier trusted outputs of 20 KB",
        10,
        lambda n: {"to": f"a{n}@example.com"},
        vouching,
        prepare=lambda client, n: earlier_calls("find", prose(20))(client, n),
    ),
    Case(
        "recipients vouched for",
        50,
        lambda n: {"to": [row["mail"] for row in rows(n)]},
        vouching,
        prepare=lambda client, n: client.call("find", {}, rows(n + 3)),
    ),
    Case("servers", 3, servers=lambda n: (n, 20), through=GATEWAY),
    *map(listing, ("tools", "resources", "prompts")),
    fetching("resources/read", "uri", "notes://s3/unlisted"),
    fetching("prompts/get", "name", "s3__act"),
]
