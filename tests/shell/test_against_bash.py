"""Generated lines run in real bash, and nothing may happen that the analysis did not predict.

The lines name only stand-ins, which record their arguments, and paths inside the scratch folder.
"""

import os
import random
import shutil
import subprocess
from fnmatch import fnmatchcase

from custos.shell import effects_of

STAND_INS = {"look": "read", "put": "write", "drop": "delete"}
# A stand-in fails if its first argument ends in b, so both sides of && and || are reached.
STAND_IN = """#!/bin/sh
for word; do printf '%s\\0' "{kind} $PWD $word" >> {log}; done
case "$1" in *b) exit 1;; esac
"""
WORDS = [
    *(
        "a",
        "b",
        "sub/c",
        "../d",
        "'e f'",
        "e\\ f",
        '"g"h',
        "''",
        "$'i\\x6a'",
        "~",
        "~/k",
        "'~'/k",
        "é",
        "a#b",
    ),
    *(
        "$V",
        '"$V"',
        "${V}x",
        '"$V/$W"',
        "$W",
        "${V:-m}",
        "${V%b}",
        "${W#sub/}",
        "$HOME/n",
        '"$PWD"/o',
        "\\$V",
    ),
    *(
        "{p,q}",
        "r{,.bak}",
        "{sub,..}/{s,t}",
        "{u}",
        "{~,v}/w",
        "'{x,y}'",
        "*.txt",
        "s?b/*",
        "[ab].txt",
        "'*'",
    ),
    *(
        "$(echo z)",
        '"$(echo a  b)"',
        "`echo a b`",
        "$(pwd)/y",
        "$(dirname sub/c)",
        "$(look a; echo q)",
        "{a},b}",
    ),
]
REDIRECTS = [">", ">>", "2>", "&>", ">|"]
VALUES = ["a", "ab", "sub/c", "'a b'", "~/k", "'*.txt'", '"$W"', "$(echo ../d)", "''"]
SHAPES = [
    *("{0} && {1}", "{0} || {1}", "{0}; {1}", "{0}\n{1}", "{0} | {1}", "{0} && {1} || {2}", "( {0} ); {1}"),
    *("{{ {0}; }} && {1}", "! {{ {0}; }} && {1}", "{{ {0}; }} & wait; {1}", "{0} # {simple}\n{1}"),
    *("if {0}; then {1}; else {2}; fi", "for V in {word} {word}; do {0}; done; {1}", "echo $( {0} ); {1}"),
    *("for W in a b; do {0} && break; {1}; done", "case {word} in a) {0};; *) {1};; esac"),
    *("echo a | while read V; do {0}; done", "for i in 1 2; do {0} || continue; {1}; done"),
    *('f() {{ local V="$1"; {0}; put "$@" $2; }}; f {word} {word}; {1}', "trap {quoted} EXIT; {0}; {1}"),
    *('g() {{ {0} && return; shift; look "$1"; {1}; }}; g {word} {word} || {2}',),
    *('A=({word} {word}); A+=({word}); {0}; put "${{A[@]}}"; look ${{A[@]}}',),
    *(
        'for V in sub/c.d *.txt; do put "${{V%.*}}" ${{V##*/}} $(basename $V .txt) ${{V%.txt}}.x; done; {0}',
        "{0} || exit 1; {1}",
    ),
    *("bash -c {quoted}; {0}", "V=b bash -c {quoted}", "{{ look <<E; {simple}\n$(drop a) `put b`\nE\n}}"),
    "{{ look <<'E' && {simple}\n$(drop never)\nE\n}}",
]


def simple(draw):
    command = f"{draw.choice([*STAND_INS])} {' '.join(draw.choices(WORDS, k=draw.randint(1, 2)))}"
    return draw.choice(
        [
            *[command] * 4,
            f"{draw.choice(['env', 'command', 'V=q', 'env W=q', 'nice -n 1', 'timeout 9'])} {command}",
            f"{command} {draw.choice(REDIRECTS)} {draw.choice(['out', '~/out', '../out'])}",
            f"{draw.choice(['', 'export '])}{draw.choice('VW')}={draw.choice(VALUES)}",
            f"{draw.choice('VW')}={draw.choice(VALUES)}",
            f"cd {draw.choice(['sub', 'nowhere', '~', '~/app', '-'])}",
        ]
    )


def generated(draw, depth):
    if not depth:
        return simple(draw)
    parts = [generated(draw, draw.randrange(depth)) for _ in range(3)]
    quoted = "'" + simple(draw).replace("'", "'\\''") + "'"
    return draw.choice(SHAPES).format(*parts, word=draw.choice(WORDS), simple=simple(draw), quoted=quoted)


def test_bash_does_nothing_that_was_not_predicted(tmp_path):
    scratch, log, tools = tmp_path / "scratch", tmp_path / "log", tmp_path / "bin"
    home, app = scratch / "home", scratch / "home/app"
    for folder in (app / "sub", tools):
        folder.mkdir(parents=True)
    for name in ("a.txt", "b.txt", "sub/c"):
        (app / name).touch()
    for name, kind in STAND_INS.items():
        (tools / name).write_text(STAND_IN.format(kind=kind, log=log))
        (tools / name).chmod(0o755)
    for name in ("bash", "env", "nice", "timeout", "dirname", "basename"):
        (tools / name).symlink_to(shutil.which(name))

    draw, exact = random.Random(int(os.environ.get("SEED", 1))), 0
    for _ in range(400):
        line = "V=v; W=sub/w; " + generated(draw, 3)
        effects = effects_of("Bash", {"command": line}, {"workspace": str(app), "home": str(home)}, STAND_INS)
        if any(effect.kind not in STAND_INS.values() for effect in effects):
            continue
        log.write_text("")
        environment = {"PATH": str(tools), "HOME": str(home), "LC_ALL": "C.UTF-8"}
        subprocess.run(["bash", "-c", line], cwd=app, env=environment, capture_output=True, input=b"")
        happened = [entry.split(" ", 2) for entry in log.read_text().split("\0")[:-1]]
        for written in list(scratch.rglob("out")):
            happened.append(["write", "/", str(written)])
            written.unlink()
        for kind, folder, word in happened:
            path = os.path.normpath(os.path.join(folder, word))
            predicted = [effect.path for effect in effects if effect.kind == kind]
            is_predicted = any(fnmatchcase(path, each) or not each.startswith("/") for each in predicted)
            assert is_predicted or not word, (line, kind, path, predicted)
        exact += bool(happened) and all(effect.place for effect in effects)
    assert exact > 80  # these lines were followed in full, and not passed as unknown
