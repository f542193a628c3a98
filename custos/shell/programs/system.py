"""Shells, wrappers, and programs that look at the machine or change it."""

import re

from custos.shell import environment
from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import (
    ANY,
    NAME,
    NUMBER,
    TEXT,
    TOOLCHAIN_SETUP,
    has_marker,
    has_unknown,
    listed_patterns,
    may_be_option,
)


def _shell(call: Invocation) -> None:
    operands = call.operands
    if call.has("-n"):
        call.files("read", operands[:1])
    elif call.has("-c") and operands:
        call.run_line(operands[0], operands[1:])
    elif operands and not call.has("-s"):
        call.run_script(operands[0], operands[1:])
    else:
        call.add("run_other", detail="a shell runs its input")
        if not has_marker(call.stdin):
            call.run_line(call.stdin)
    if set(call.values("-o")) - {"pipefail", "errexit", "nounset"}:
        call.unknown("the setting changes how the shell reads the line")


def _joined_line(call: Invocation) -> None:
    call.run_line(" ".join(call.operands))


def _eval(call: Invocation) -> None:
    if call.operands != [TOOLCHAIN_SETUP]:
        call.add("run_other")
        _joined_line(call)


def _toolchain_setup(call: Invocation) -> None:
    call.output = TOOLCHAIN_SETUP


def _installed_folder(call: Invocation) -> None:
    """Follows a command that prints where a toolchain or library is installed."""
    call.output = f"/usr/lib/{NUMBER}"


def _benchmark(call: Invocation) -> None:
    for line in call.operands + call.values("-p", "--prepare"):
        call.run_line(line)


def _in_terminal(call: Invocation) -> None:
    for line in call.values("-c", "--command"):
        call.run_line(line)
    call.run(call.operands[1:])
    if "custos" in " ".join(call.args):
        call.add("change_machine", label="gate", detail="it can answer Custos's prompts")


def _env(call: Invocation) -> None:
    words = list(call.operands)
    for name in call.values("-u", "--unset"):
        environment.note_assignment(call.findings, call.cwd, name, TEXT)
    while words and "=" in words[0]:
        name, _, value = words.pop(0).partition("=")
        if not re.fullmatch(r"\w+", name):
            call.unknown("the variable's name is not plain")
        environment.note_assignment(call.findings, call.cwd, name, value)
        call.assigned = call.assigned | {name: value}
    if not words:
        environment.note_dump(call.findings)
    call.run(words)


def _print_variables(call: Invocation) -> None:
    for name in call.operands:
        environment.note_read(call.findings, name)
    if not call.operands:
        environment.note_dump(call.findings)


def _command(call: Invocation) -> None:
    if not call.has("-v", "-V"):
        call.run(call.operands)


def _xargs(call: Invocation) -> None:
    items = listed_patterns(call.stdin) if {*call.values("-d")} <= {"\n", "\\n"} else []
    items = items or [call.stdin if call.stdin in (NUMBER, NAME) and not call.has("-d") else ANY]
    command = call.operands or ["echo"]
    if placeholders := call.values("-I"):
        for item in items:
            call.run([word.replace(placeholders[-1], item) for word in command], stdin=TEXT)
    else:  # each may come first, last or alone
        for item in items:
            call.run([*command, *[item] * min(len(items), 2)], stdin=TEXT)


def _test(call: Invocation) -> None:
    # `test -v 'a[$(command)]'` runs the command. Quoted text in second place can't be that option.
    args = [arg for arg in call.args if arg != "]"]
    is_comparison = len(args) == 3 and args[1] in ("=", "==", "!=", "-eq", "-ne", "-lt", "-le", "-gt", "-ge")
    may_ask = any(ANY in arg for arg in args) or (not is_comparison and any(map(may_be_option, args[:-1])))
    if may_ask or "-v" in args or "-R" in args:
        call.unknown("testing a variable by name can run commands")


def _kill(call: Invocation) -> None:
    targets = [arg for arg in call.args if not re.fullmatch(r"-(?:[0-9]+|[A-Z]+)", arg)]
    if call.name == "kill" and (
        call.args[:1] == ["-0"] or (targets and all(arg[:1] == "%" for arg in targets))
    ):
        return
    is_gate = re.search("custos|daphne", call.findings.part, re.IGNORECASE)
    call.add("change_machine", label="gate" if is_gate else "", detail="it ends processes")


def _prints_nothing(call: Invocation) -> None:
    call.output = ""


def _count_processors(call: Invocation) -> None:
    if call.args in (
        ["_NPROCESSORS_ONLN"],
        ["-n", "hw.ncpu"],
        ["-n", "hw.logicalcpu"],
        ["-n", "hw.physicalcpu"],
    ):
        call.output = NUMBER


def _service(call: Invocation) -> None:
    verbs = [arg for arg in call.args if arg not in ("--user", "--no-pager", "--quiet")]
    only_asks = call.name == "systemctl" and verbs[:1] in (["is-active"], ["is-enabled"], ["list-units"])
    if only_asks and all(re.fullmatch(r"\w[\w.@-]*", verb) for verb in verbs):
        return
    call.add("change_machine", label="gate" if "custos" in " ".join(call.args).lower() else "")


def _ps(call: Invocation) -> None:
    if call.has("-E") or any(
        re.fullmatch("[a-zA-Z]*e[a-zA-Z]*", arg) or has_unknown(arg) for arg in call.operands
    ):
        environment.note_dump(call.findings)


def _kernel_setting(call: Invocation) -> None:
    _count_processors(call)
    if any("=" in operand or has_marker(operand) for operand in call.operands):
        call.add("change_machine", detail="it changes a kernel setting")


def _date(call: Invocation) -> None:
    if any(operand[:1] != "+" for operand in call.operands):
        call.add("change_machine", detail="it sets the clock")
    elif len(call.operands) == 1 and re.fullmatch(r"\+(?:%[sNYymdHMSF3]N?|[_-])+", call.operands[0]):
        call.output = NUMBER


def _seq(call: Invocation) -> None:
    if all(arg.isdecimal() or arg == NUMBER for arg in call.args):
        call.output = NUMBER


def _pwd(call: Invocation) -> None:
    call.output = call.cwd


def _which(call: Invocation) -> None:
    if len(call.args) == 1 and re.fullmatch(r"\w[\w.+-]*", call.args[0]):
        call.output = "/usr/bin/" + call.args[0]


def _process_ids(call: Invocation) -> None:
    if call.has("-t") or (call.name == "pgrep" and not call.has("-l", "-a")):
        call.output = NUMBER


def _coding_agent(call: Invocation) -> None:
    skips_hooks = r"--(?:bare|settings|setting-sources|dangerously\S*|yolo|pure)\b|disableAllHooks|hooks"
    call.add("run_other", label="gate" if re.search(skips_hooks, " ".join(call.args)) else "")


TABLE: Table = {
    "sh|bash|zsh|dash|ksh": ("<rest> -c -l -e -u -x -v -n -s -o= --login --noprofile --norc", _shell),
    "eval": ("<rest>", _eval),
    "rbenv|pyenv|nodenv|goenv|jenv init": ("--path", _toolchain_setup),
    "mise activate": ("--shims", _toolchain_setup),
    "fnm env": ("--use-on-cd --shell=", _toolchain_setup),
    "brew shellenv": ("", _toolchain_setup),
    "rbenv|pyenv|nodenv|goenv|jenv version|versions|which|prefix|root": "--bare",
    "nvm|fnm use|ls|list|current|which": "--silent --lts",
    "asdf|sdk|volta current|list|which|where": "",
    "java_home": ("-v= -V", _installed_folder),
    "hyperfine": ("-w= --warmup= -r= --runs= -N -i -p= --prepare= --export-json=write", _benchmark),
    "ldd": "<code>",
    "xcode-select": "-p --print-path",
    "watch": ("<rest> -n= -d -t", _joined_line),
    "script|expect|unbuffer|su|tmux|screen": ("run_other -* -c= --command=", _in_terminal),
    "env": ("<rest> -i -u= --unset= -C=folder", _env),
    "command": ("<rest> -v -V -p", _command),
    "xargs": ("<rest> -0 -r -t -n= -L= -P= -I= -d= --null --no-run-if-empty", _xargs),
    "nohup|exec|builtin|setsid|caffeinate|busybox": "<command>",
    "time": "<command> -p -v -l -f=",
    "nice": "<command> -n=",
    "ionice": "<command> -c= -n=",
    "stdbuf": "<command> -i= -o= -e=",
    "timeout|gtimeout": "<text> <command> -s= -k= --signal= --kill-after= --foreground --preserve-status -v",
    "flock": "<write> <command> -n -x -s -w=",
    "xvfb-run": "<command> -a --auto-servernum",
    "sudo|doas|pkexec": "change_machine <command> -u= -g= -h= -p= -C= -D= --user= --group= -E -H -n -S -i "
    "-s -k -b",
    "true|false|:": ("-*", _prints_nothing),
    "sleep|exit|return|break|continue|jobs|disown|clear|sync|type|where|whereis|tput|tty": "-*",
    "getconf": ("-*", _count_processors),
    "valgrind": "<command> -q -s --leak-check= --show-leak-kinds= --track-origins= --error-exitcode=",
    "lsblk|lspci|lsusb|vmstat|iostat|who|logname|fc-list|fc-match|pg_lsclusters|pg_config|dpkg-query": "-*",
    "apt-cache policy|show|search|depends|madison": "",
    "ip addr|a|route|link": "<unknown>",
    "ipconfig getifaddr": "",
    "ifconfig": "<text> <change_machine> -a",
    "brew services list": "",
    "brew services *": "change_machine -*",
    "nginx|redis-server|mongod|ffmpeg|magick|ollama|godot|blender|adb": "unknown -*",
    "wait": "-n",
    "hash": "-r",
    "sysctl": ("-n -a", _kernel_setting),
    "nvidia-smi": "-L --query-gpu= --format=",
    "nproc": "--all >number",
    "openssl rand": "whole -hex -base64",
    "whoami|id|groups|uname|arch|uptime|free|vm_stat|lscpu|sw_vers|lsb_release|locale|cal": "-*",
    "netstat|pidof|pstree|top": "-*",
    "ss": "-t -u -l -n -p -a -x",
    "hostname": "<change_machine> -s -f -I -i",
    "ulimit": "-*",
    "lsof|pgrep": ("-* -D!", _process_ids),
    "ps": ("-* -o= -p= -u= -C= --sort=", _ps),
    "test|[": ("-* whole", _test),
    "printenv": ("", _print_variables),
    "date": ("-u -R -I~ -j -v= -d= -r= --date= --utc --iso-8601 --rfc-3339", _date),
    "seq": ("-*", _seq),
    "pwd": ("-L -P", _pwd),
    "which": ("-*", _which),
    "uuidgen": "-*",
    "man": "<text>",
    "history|pbpaste|security|secret-tool|pass|op|gpg": "secret unknown -*",
    "kill|pkill|killall|fuser": ("-*", _kill),
    "systemctl|service|launchctl|supervisorctl": ("-*", _service),
    "shutdown|reboot|halt|poweroff|mount|umount|crontab|at|iptables|nft|ufw|useradd|userdel|usermod|"
    "passwd|chsh|defaults|open|xdg-open|osascript|ssh-add|ssh-keygen|diskutil": "change_machine -*",
    "mkfs|mkfs.ext4|mkfs.xfs|mkfs.vfat|mkfs.btrfs": "change_machine:vital -*",
    "wipefs|fdisk|parted|blkdiscard": "change_machine:vital -*",
    "apt|apt-get|dnf|yum|apk|pacman|snap|brew|port *": "install change_machine -*",
    "apt|brew list|leaves": "-*",
    "pkg-config": "--modversion --cflags --libs --exists --list-all --variable= --atleast-version=",
    "dpkg": "-l -L -s",
    "claude|codex|gemini|copilot|opencode|cursor-agent|aider": ("-*", _coding_agent),
    "custos *": "change_machine:gate -*",
    "custos check|verify|verify-bundle|verify-receipt|doctor|coverage|audit": "unknown -*",
    "custos policy *": "change_machine:gate -*",
    "custos policy lint|test|starter|schema": "<read>",
}
