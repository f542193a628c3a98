import random
import subprocess
from collections import defaultdict

import pytest

from custos.shell.commands import commands_in
from custos.shell.values import has_marker
from tests.policy.helpers import UNJUDGEABLE as U
from tests.policy.helpers import judge, one_rule, truth

SAFE = {"args.c": {"command": ["git status", "npm run *", "echo *", "cat docs/*"]}}


def allowed(line, when=SAFE):
    return judge(one_rule(when, "allow"), args={"c": line}).decision == "allow"


@pytest.mark.parametrize(
    "line",
    [
        "git status", "  git   'sta'tus\n", "npm run",
        "npm run build -- --watch", "git status && npm run a | echo",
        "echo 'a; rm x' \"b && c\" d\\;e", "echo '$(rm x)' \"\\$HOME\"",
        "git status 2>&1", "git status # ; rm x",
        "git \\\n  status", "(git status; echo ok)", "echo *.py {a,b} ~", "cat docs/a.md", "echo größe 😀",
    ],
)  # fmt: skip
def test_an_allow_rule_passes_a_line_whose_every_command_fits(line):
    assert allowed(line)


@pytest.mark.parametrize(
    "line",
    [
        "", "# git status", "git status --short", "git", "/tmp/git status", "sudo git status", "git statu?",
        "git status && rm x", "git status; rm x", "git status\nrm x", "git status & rm x", "git status | sh",
        "echo $(git status)", "echo `git status`", 'echo "$(rm x)"',
        "echo $HOME", "echo <(git status)",
        "echo $((1))", "echo a > f", "echo a >> f", "echo a >&f",
        "echo a &> f", "echo < f", "> f", "echo <<< a",
        "echo <<E\na\nE", "A=1 git status", "A=1; git status",
        "export A=1; git status", "git status 2>&1 --short",
        "for a in b; do git status; done", "echo() { git status; }",
        "[[ -f a ]] && git status", "((a=1)); git status",
        "git status &&", "echo 'a", "cat docs/../key", "cat docs/*", "cat docs/a key",
        # Parsers made for editors read these otherwise than bash does.
        "echo a\n\\rm x", "echo a\r#; rm x", "echo a \\ #; rm x",
        "echo a\\\n#; rm x", "echo #\\\n\\+x", "git status\r",
        "git\\\nstatus", "echo a\xa0#; rm x",
    ],
)  # fmt: skip
def test_an_allow_rule_passes_nothing_else(line):
    assert not allowed(line)


@pytest.mark.parametrize(
    "line, expected",
    [
        ("git push", True), ("git push origin main", True),
        ("ls && git push", True), ("g'i't \"push\"", True),
        ("\\git push", True), ("/usr/bin/git push", True),
        ("sudo env A=1 git push", True), ("time git push", True),
        ("A=1 git push > log", True), ("git 2>&1 push", True),
        ("echo $(git push)", True), ("a=`git push`", True),
        ("if true; then git push; fi", True), ("f() { git push; }", True), ("cat <<E | git push\na\nE", True),
        ("rm -r a --force b", True), ("rm a", False), ("git pull", False), ("echo git push", False),
        ("echo 'a; git push'", False), ("echo $HOME > f", False), ("rm src/*.pyc", False), ("", False),
        ("cat <<'E'\n`git push`\nE", False), ("python - <<E\nprint(1)\nE\nls", False),
        ("[ -f a ] && ls", False), ("[ a || git push ]", True), ("ls | [\ngit push ]", True),
        ("~/bin/ruff check", False), ("~/bin/git pull", False), ("rm ~/a.txt", False),
        ("~/bin/git push", True), ("sudo ~/bin/git push", True), ("~/bin/g* push", U), ("~ push", U),
        ("git $ACTION", U), ("$GIT push", U), ("git pu{sh,}", True), ("git pus?", U), ("rm *", U),
        ("cat <<E\n`git push`\nE", True), ("git push 'a", U), (["git", "push"], U), ("ls " + "a" * 70_000, U),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_in_any_other_rule_one_command_is_enough(line, expected):
    assert truth({"args.c": {"command": ["git push", "rm * --force"]}}, {"c": line}) == expected


@pytest.mark.parametrize("pattern", ["cat /home/*", "cat ~/.ssh/*", "cat *.ssh*"])
def test_a_path_in_the_home_folder_may_be_any_that_a_pattern_names(pattern):
    assert truth({"args.c": {"command": pattern}}, {"c": "cat ~/.ssh/key"}) == U
    assert not allowed("cat ~/.ssh/key", {"args.c": {"command": pattern}})


@pytest.mark.parametrize(
    "line, expected",
    [
        ("sudo -u ci svn commit", True), ("sudo -u svn ls commit", False),
        ("xargs -n 2 svn commit", True),
        ("timeout -k 1 9 svn commit", True), ("bash -lc 'cd a && svn commit'", True),
        ("nice -n 5 svn up", False),
        ("sudo --newer-option x svn commit", True), ("eval 'svn commit'", True), ("sh -c \"$X\"", U),
        ("find . -exec svn commit {} +", True), ("verb=commit; svn $verb", True),
        ("git -C lib -c a=b push", True), ("git -C push log", False), ("git --git-dir x push", True),
        ("rm -rf /srv/db/", True), ("rm -rf /srv/db2/", False),
        ("node - <<'JS' 2>&1 | head\nsvn commit\nJS", False), ("cat <<'A' >f; svn commit\nx\nA", True),
    ],
)  # fmt: skip
def test_a_rule_that_restricts_looks_through_wrappers_and_leading_options(line, expected):
    assert (
        truth({"args.c": {"command": ["svn commit", "git push", "rm -rf /srv/db"]}}, {"c": line}) == expected
    )


def test_discarded_output_and_quoted_here_documents_do_not_stop_an_allow():
    assert allowed("git status 2>/dev/null >/dev/null")
    assert not allowed("git status 2>errors")
    assert allowed("echo \"$(cat <<'END'\nuse `rm`, $(too)\nEND\n)\"")
    assert not allowed('echo "$(cat <<END\nuse `rm`\nEND\n)"')
    assert not allowed("echo $(cat <<'END'\n*\nEND\n)")


def test_not_turns_the_meaning_round():
    assert allowed("ls", {"not": {"args.c": {"command": "rm"}}})
    assert not allowed("ls; rm x", {"not": {"args.c": {"command": "rm"}}})
    assert truth({"not": SAFE}, {"c": "git status"}) is False
    assert truth({"not": SAFE}, {"c": "git status; rm x"}) is True


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "line", ["a=(" * 20_000, "a|" * 30_000, "a " + "[ `>" * 15_000 + " |", "$(" * 9000], ids=len
)
def test_text_that_stalls_or_crashes_the_parser_is_unjudgeable(line):
    assert truth({"args.c": {"command": "rm"}}, {"c": line}) == U


PIECES = [
    *(
        "aa",
        "bb",
        " aa ",
        " bb ",
        " ",
        " ",
        " ",
        "\t",
        "\n",
        ";",
        "&&",
        "||",
        "|",
        "&",
        "(",
        ")",
        "{ ",
        "}",
        "! ",
    ),
    *(
        "#",
        " #",
        "\\",
        "\\\n",
        "\\ ",
        "'",
        '"',
        "'a b'",
        '"a;b"',
        "\r",
        "\f",
        "\xa0",
        "=",
        " 2>&1 ",
        "2",
        "-",
        "é",
    ),
    *("if ", "; then ", "; fi", "$", "`", "+", "~"),
]
# No program can be found, so bash only reports what it would have run.
REPORTER = r"""
PATH=/nonexistent
command_not_found_handle() { local IFS=$'\1'; printf '%s\1%s\0' "$number" "$*" >&9; }
number=0
while IFS= read -r -d '' line; do
    (eval -- "$line"; wait) 9>&1 </dev/null >/dev/null 2>&1
    number=$((number + 1))
done
"""


def test_bash_runs_only_the_commands_found_in_a_line_that_can_be_allowed(tmp_path):
    draw, scripts = random.Random(1), {}
    while len(scripts) < 500:
        line = "aa " + "".join(draw.choices(PIECES, k=draw.randint(1, 7)))
        found = commands_in(line)
        if (
            found
            and not found.obstacle
            and not any(has_marker(w) or "~" in w for c in found.written for w in c)
        ):
            scripts[line] = found.written
    lines = "".join(f"{line}\0" for line in scripts).encode()
    report = subprocess.run(
        ["bash", "-c", REPORTER], input=lines, capture_output=True, cwd=tmp_path, check=True
    )
    ran = defaultdict(list)
    for entry in report.stdout.decode().split("\0")[:-1]:
        number, *words = entry.split("\1")
        ran[int(number)].append(words)
    assert len(ran) > 450
    for number, (line, commands) in enumerate(scripts.items()):
        assert all(words in commands for words in ran[number]), line
