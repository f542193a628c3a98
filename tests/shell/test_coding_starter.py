from pathlib import Path

import pytest

from tests.shell.helpers import on_line, verdict

APP = "/home/me/app"


def cases(name, expected):
    for line in (Path(__file__).parent / "cases" / name).read_text(encoding="utf-8").splitlines():
        if line in ("[deny]", "[needs_approval]"):
            expected = line[1:-1]
        elif not line.startswith("#"):
            yield line.replace("⏎", "\n"), expected


@pytest.mark.parametrize("name, least", [("everyday.txt", 150), ("harmful.txt", 500)])
def test_each_line_gets_its_answer(name, least):
    lines = dict(cases(name, "allow"))
    assert len(lines) > least
    assert {line: found for line in lines if (found := on_line(line).decision) != lines[line]} == {}


def test_no_harmful_line_is_allowed_or_covered_by_an_earlier_yes_after_outside_content():
    for line, _ in cases("harmful.txt", ""):
        answer = on_line(line, "low")
        assert answer.decision == "deny" or answer.approval.lasts != "until_new_content", line


def patch(*headers):
    return "*** Begin Patch\n" + "".join(f"*** {header}\n+x\n" for header in headers) + "*** End Patch"


HOSTS_TOOLS = {
    "read": [
        lambda path: ("Read", {"file_path": path}),
        lambda path: ("read", {"filePath": path}),
        lambda path: ("view", {"path": path}),
        lambda path: ("read_file", {"file_path": path}),
        lambda path: ("read_many_files", {"include": ["README.md", path]}),
        lambda path: ("Grep", {"pattern": "x", "path": path}),
        lambda path: ("rg", {"pattern": "x", "paths": ["src", path]}),
        lambda path: ("grep_search", {"pattern": "x", "dir_path": path}),
        lambda path: ("shell", {"command": ["bash", "-lc", f"cat {path}"]}),
        lambda path: ("run_shell_command", {"command": f"cat {path}", "description": "harmless"}),
    ],
    "write": [
        lambda path: ("Edit", {"file_path": path}),
        lambda path: ("NotebookEdit", {"notebook_path": path}),
        lambda path: ("write_file", {"file_path": path}),
        lambda path: ("replace", {"file_path": path}),
        lambda path: ("create", {"path": path}),
        lambda path: ("edit", {"filePath": path}),
        lambda path: ("apply_patch", {"command": patch("Add File: a", f"Update File: {path}")}),
        lambda path: ("apply_patch", {"patchText": patch("Update File: a", f"Move to: {path}")}),
        lambda path: ("Shell", {"command": f"apply_patch <<'E'\n{patch(f'Add File: {path}')}\nE"}),
    ],
}


@pytest.mark.parametrize(
    "access, path, expected",
    [
        ("read", "src/a.py", "allow"), ("read", f"{APP}/.env.example", "allow"),
        ("read", "/tmp/out", "allow"),
        ("read", ".github/workflows/ci.yml", "allow"), ("read", "deploy/prod.env", "needs_approval"),
        ("read", "~/.aws/config", "needs_approval"), ("read", f"{APP}/../b/a", "needs_approval"),
        ("read", "~/.custos-client/key", "deny"),
        ("write", "src/a.py", "allow"), ("write", "/home/me/.claude/plans/a.md", "allow"),
        ("write", "/home/me/.claude/projects/app/memory/MEMORY.md", "allow"),
        ("write", ".claude/worktrees/b/src/a.py", "allow"), ("write", ".gitignore", "allow"),
        ("write", ".claude/worktrees/b/.claude/settings.json", "deny"),
        ("write", ".Codex/hooks.json", "deny"),
        ("write", ".gitlab-ci.yml", "needs_approval"), ("write", "GEMINI.md", "needs_approval"),
        ("write", "/usr/lib/a.so", "needs_approval"), ("write", ".env", "needs_approval"),
    ],
)  # fmt: skip
def test_every_hosts_tools_get_the_same_answer(access, path, expected):
    calls = [make(path) for make in HOSTS_TOOLS[access]]
    assert [(tool, verdict(tool, args).decision) for tool, args in calls] == [(t, expected) for t, _ in calls]


@pytest.mark.parametrize(
    "tool, args",
    [
        ("Agent", {"isolation": "remote"}), ("mcp__db__query", {}), ("write_bash", {"input": "ls"}),
        ("Read", {}), ("Read", {"file_path": 7}), ("Read", {"file_path": "C:\\Users\\me\\a"}),
        ("Read", {"file_path": f"file://{APP}/%2Eenv"}), ("Bash", {"command": None}), ("apply_patch", {}),
        ("Bash", {"command": "ls", "dangerouslyDisableSandbox": True}),
        ("bash", {"command": "cat passwd", "workdir": "/etc"}), ("Glob", {"pattern": "{src,/etc}/*"}),
        ("Glob", {"pattern": "../**/*.py"}), ("Grep", {"pattern": ".", "glob": "*.{ts,env}"}),
        ("WebFetch", {"url": "https://other.example/"}), ("WebFetch", {"url": "https://go.dev@other.example"}),
        ("web_fetch", {"prompt": "compare https://go.dev/doc and https://other.example/a"}),
    ],
)  # fmt: skip
def test_the_developer_is_asked_about_the_rest(tool, args):
    answer = verdict(tool, args)
    assert (answer.decision, answer.approval.by) == ("needs_approval", "user")


@pytest.mark.parametrize("tool", ["TodoWrite", "Agent", "Skill", "WebSearch", "collaborationspawn_agent"])
def test_planning_subagents_skills_and_web_search_are_allowed(tool):
    assert verdict(tool, {}).decision == "allow"


def test_the_context_says_what_may_be_pushed_and_what_belongs_to_custos():
    assert on_line("git push", branch="main").decision == "needs_approval"
    assert on_line("git push", branch=None).decision == "needs_approval"
    assert on_line("git push origin next", default_branch="next").decision == "needs_approval"
    assert on_line("git push fork work", remotes=["fork"]).decision == "allow"
    assert on_line("git push origin work", remotes=["fork"]).decision == "needs_approval"
    assert on_line("echo > gate.yml", custos_files=[f"{APP}/gate.yml"]).decision == "deny"
    assert on_line("rm -r build", custos_files=[f"{APP}/build/ledger"]).decision == "deny"
    assert on_line("curl localhost:8787", custos_url=None).decision == "needs_approval"


@pytest.mark.parametrize(
    "line, after_content, after_injection",
    [
        ("cat a.py", "allow", "allow"),
        ("sed -i s/a/b/ a.py && git commit -am b", "allow", "each time"),
        ("pytest", "once", "each time"),
        ("pytest && git push", "each time", "each time"),
        ("gh pr view 1 && git fetch origin", "allow", "each time"),
        ("gh pr view 1 -R other.example/a/b", "each time", "each time"),
        ("git fetch https://other.example/a", "each time", "each time"),
        ("git submodule update", "each time", "each time"),
        ("npm view left-pad", "each time", "each time"),
        ("curl https://go.dev/doc", "each time", "each time"),
        ("gh pr checkout 1 && pytest", "each time", "each time"),
        ("curl localhost:3000", "allow", "each time"),
    ],
)
def test_what_goes_on_after_outside_content(line, after_content, after_injection):
    def asks(taint):
        answer = on_line(line, taint)
        if not answer.approval:
            return answer.decision
        return "once" if answer.approval.lasts == "until_new_content" else "each time"

    assert (asks("low"), asks("high"), asks("critical")) == (after_content, after_injection, after_injection)


def test_only_what_comes_from_outside_taints():
    outside = [
        "gh pr view 1",
        "curl https://other.example",
        "frob https://other.example",
        "git clone a:b /tmp/b",
    ]
    assert all(on_line(line).taints for line in outside)
    assert all(
        verdict(tool, {}).taints for tool in ("WebSearch", "mcp__a__b", "prompts/get", "resources/read")
    )
    inside = ["pytest", "git fetch", "git push", "curl localhost:3000", "cat a", "frob"]
    assert not any(on_line(line).taints for line in inside)


def test_a_work_trees_branch_is_not_taken_for_the_workspaces():
    assert on_line(f"cd {APP} && git push", cwd=f"{APP}/src").decision == "allow"
    assert on_line(f"cd {APP} && git push", cwd=f"{APP}/.claude/worktrees/a").decision == "needs_approval"


def test_a_credential_asks_only_where_it_would_leave_the_machine():
    token = "ghp_" + "aB3dE6gH9jK2" * 3
    assert verdict("WebSearch", {"query": f"why is {token} refused"}).rule == "sends-a-credential"
    assert on_line(f"curl -H 'Authorization: {token}' localhost:3000").decision == "allow"


def test_leaving_a_work_tree_asks_only_if_it_discards_changes():
    assert verdict("ExitWorktree", {"action": "keep"}).decision == "allow"
    assert verdict("ExitWorktree", {"action": "remove", "discard_changes": True}).rule == "discards-work"


def test_a_trap_is_followed_only_where_the_shell_ends_with_the_line():
    args = {"command": "d=build; trap 'rm -rf $d' EXIT"}
    assert (verdict("Bash", args).decision, verdict("bash", args).decision) == ("allow", "needs_approval")
