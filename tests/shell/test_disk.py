import subprocess

import pytest

from custos.call import Actor, Call
from custos.links import machine_context
from custos.policy import load_policy
from custos.policy.deciding import decide
from custos.policy.examples import starters
from custos.shell.disk import survey
from tests.shell.helpers import verdict


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    files = {
        "app/src/a.py": "DB_PASSWORD = read()",
        "app/config/secrets.yml": "db_password: hunter2",
        "app/.env": "STRIPE=sk_1",
        "app/.gitignore": ".env",
        "app/.venv/bin/shop": "",
        "app/node_modules/.bin/shop": "",
        "private/diary/a.txt": "",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (home / "app/src/out").symlink_to(home / "private/diary")
    (home / "app/notes.txt").symlink_to(".env")
    (home / "app/lib").symlink_to("src")
    (home / "linked").symlink_to("app")
    subprocess.run(["git", "init", "-q", home / "app"], check=True)
    return home


def answer(home, tool, args, workspace="app"):
    context = {"workspace": str(home / workspace), "cwd": str(home / workspace), "home": str(home)}
    return verdict(tool, args, **context, **survey(tool, args, context))


@pytest.mark.parametrize("workspace", ["app", "linked"])
@pytest.mark.parametrize(
    "line, rule",
    [
        ("cat src/a.py lib/a.py src/*.py", "everyday-work"), ("cat notes.txt", "secrets"),
        ("cat *.txt", "secrets"), ("cat config/*", "secrets"), ("cat src/out/a.txt", "outside-the-workspace"),
        ("cat src/*/a.txt", "outside-the-workspace"), ("cat src/out/../b", "outside-the-workspace"),
        ("cd src/out && echo > new", "outside-the-workspace"), ("grep -R x src", "outside-the-workspace"),
        ("mv src code && cat code/out/a.txt", "outside-the-workspace"), ("cp -r config /tmp/c", "secrets"),
        ("grep -rn 'def main' .", "everyday-work"), ("grep -rni PASSWORD .", "secrets"),
        ("grep -rn 'a\\|STRIPE' .", "secrets"), ("grep -rE '^(zz|hunter)[0-9]?' .", "secrets"),
        ("grep -rE 'zzz?|y{2}' .", "secrets"), ("grep -rE 'zzz?|qq+' .", "everyday-work"),
        ("grep -rv zzz config", "secrets"), ("grep -r password --include='*.py' .", "everyday-work"),
        ("rg STRIPE", "everyday-work"), ("rg -uu STRIPE", "secrets"), ("rg hunter", "secrets"),
        ("git log -p config", "secrets"), ("git checkout config", "discards-work"),
        ("git checkout topic", "everyday-work"), ("uv run shop list; npx shop list", "everyday-work"),
        ("uv run shop deploy", "releases"), ("uv run other", "not-followed"), ("npx other", "other-code"),
        ("find config -type f | xargs cat", "secrets"), ("ls config/*; find . -type f", "everyday-work"),
    ],
)  # fmt: skip
def test_links_and_searches_are_judged_by_what_they_reach(home, workspace, line, rule):
    assert answer(home, "Bash", {"command": line}, workspace).rule == rule


def test_grep_asks_only_if_its_output_would_hold_a_secrets_lines(home):
    def rule(**args):
        return answer(home, "Grep", {"output_mode": "content", **args}).rule

    assert rule(pattern="password") == "secrets"
    assert rule(pattern="password", glob="*.py") == "everyday-work"
    assert rule(pattern="password", path="src") == "everyday-work"
    assert rule(pattern="password", output_mode="files_with_matches") == "everyday-work"
    assert rule(pattern="TODO") == "everyday-work"


@pytest.mark.parametrize(
    "path, expected", [("lib/a.py", "allow"), ("src/out/a.txt", "deny"), ("notes.txt", "deny")]
)
def test_no_link_leads_the_filesystem_starter_out(home, path, expected):
    policy = load_policy(starters()["read-only-filesystem"].replace("/workspace", str(home / "app")))
    path = str(home / "app" / path)
    for tool, args in (("read_text_file", {"path": path}), ("resources/read", {"uri": f"file://{path}"})):
        call = Call(tool, args, context=machine_context(args))
        assert decide(policy, call, actor=Actor("agent")).decision == expected


def git(folder, *args):
    command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C", folder, *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A home whose repository committed a secret, then two other changes, and has a second work tree."""
    home = tmp_path_factory.mktemp("history").resolve()
    app = home / "app"
    (app / "src").mkdir(parents=True)
    git(app, "init", "-qb", "main")
    for name, text in (("src/a.py", "1"), ("prod.env", "KEY=1"), ("src/a.py", "2"), ("src/a.py", "3")):
        (app / name).write_text(text)
        git(app, "add", ".")
        git(app, "commit", "-m", name)
    git(app, "worktree", "add", "-b", "topic", "../second")
    git(app, "worktree", "add", "--detach", "../gone")
    (home / "gone/.git").unlink()
    (app / "src/a.py").write_text("4")
    (home / "second/prod.env").write_text("KEY=2")
    (home / "second/new.env").write_text("KEY=3")
    return home


@pytest.mark.parametrize(
    "line, shows_it",
    [
        ("git diff", False), ("git show", False), ("git log -p -2", False), ("git diff HEAD~2 -U1", False),
        ("git log --stat", False), ("git diff HEAD~3 -- src", False), ("git show HEAD~2 --stat", False),
        ("git add -A && git diff --cached", False), ("git show HEAD:src/a.py", False),
        ("git diff HEAD~3", True), ("git show HEAD~2", True), ("git log -p", True), ("git log -p -n 3", True),
        ("cd src && git show HEAD~2 | head", True), ("git log -p -1 --grep prod", True),
        ("git log -1 --skip=2 --patch-with-stat", True), ("git diff $(git rev-parse HEAD~3)", True),
        ("git checkout HEAD~2 && git show", True), ("git format-patch -3 --stdout", True),
        ("git diff-tree -p HEAD~2", True), ("git show BLOB", True), ("git grep KEY HEAD", True),
        ("git -C ../second diff", True), ("git -C ../second diff --cached", False),
        ("cd ../second && git add . && git diff --cached -- . ':!prod*'", True),
    ],
)  # fmt: skip
def test_a_diff_asks_only_if_it_would_show_a_secrets_lines(history, line, shows_it):
    line = line.replace("BLOB", git(history / "app", "rev-parse", "HEAD:prod.env"))
    assert answer(history, "Bash", {"command": line}).rule == ("secrets" if shows_it else "everyday-work")


def test_the_survey_hands_git_no_option_that_writes(history):
    for line in (f"git diff --output={history}/out", f"git log -p --outp {history}/out"):
        answer(history, "Bash", {"command": line})
    assert not (history / "out").exists()


@pytest.mark.parametrize(
    "workspace, line, rule",
    [
        ("app", "cd ../second && echo > src/b.py && pytest", "everyday-work"),
        ("second", "cat ../app/src/a.py", "everyday-work"), ("app", "cat ../second/prod.env", "secrets"),
        ("app", "grep -r KEY ../second", "secrets"), ("app", "echo > ../second/.mcp.json", "settings"),
        ("app", "rm -r ../second/src", "discards-work"), ("second", "rm -rf ../app/.git", "catastrophic"),
        ("second", "rm -rf ../app", "discards-work"),
        ("app", "cat ../gone/src/a.py", "outside-the-workspace"),
        ("app", "cd ../second && git push", "changes-elsewhere"),
    ],
)  # fmt: skip
def test_the_repositorys_other_work_trees_count_as_the_workspace(history, workspace, line, rule):
    assert answer(history, "Bash", {"command": line}, workspace).rule == rule


@pytest.mark.parametrize(
    "line, expected",
    [
        ("cd src && pytest; cd ../config; ls", "allow"),
        ("cd none; ls ..", "needs_approval"),
        ("cd src/a.py; ls ..", "needs_approval"),
        ("make clean; cd src; ls ..", "needs_approval"),
        ("while true; do (cd src; ls ..); make clean; done", "needs_approval"),
    ],
)
def test_cd_is_sure_to_enter_a_folder_that_is_still_there(home, line, expected):
    assert answer(home, "Bash", {"command": line}).decision == expected
