"""Programs that list, copy, move and delete files."""

import posixpath

from custos.shell.invocation import Invocation
from custos.shell.places import normalised
from custos.shell.specs import Table
from custos.shell.values import (
    ANY,
    DEEP,
    LISTED,
    NUMBER,
    STAR,
    TEXT,
    as_glob,
    has_marker,
    has_wildcard,
    may_be_option,
    without_affix,
    word_set,
)


def _ls(call: Invocation) -> None:
    if len(call.operands) < 2 and all(
        name in ("-1", "-n", "-t", "-r", "-d") for name, _ in call.arguments.options
    ):
        operand = call.operands[0].removesuffix(LISTED) if call.operands else ""
        is_file = has_marker(operand) and (call.has("-d") or "." in operand.rpartition("/")[2])
        call.output = (operand if is_file else STAR) + LISTED


def _remove(call: Invocation) -> None:
    call.files(
        "delete",
        call.operands,
        whole_folder=call.has("-r", "-R", "--recursive") or any(map(has_wildcard, call.operands)),
    )


def _sources_and_target(call: Invocation) -> tuple[list[str], str]:
    if folders := call.values("-t", "--target-directory"):
        return call.operands, folders[-1]
    return (call.operands[:-1], call.operands[-1]) if len(call.operands) > 1 else (call.operands, ".")


def _copy(call: Invocation) -> None:
    sources, target = _sources_and_target(call)
    is_whole = call.name == "mv" or call.has("-r", "-R", "-a", "--recursive", "--archive")
    for source in sources:
        if call.name == "rsync" and ":" in source + target:
            call.add("change_remote", place="outside")
        if is_whole:
            call.findings.search(call.cwd, source)
        else:
            call.files("read", [source])
        if call.name == "mv":
            # A folder that is moved to a temporary one is as good as deleted.
            places = {call.findings.places.place(path) for path in call.findings.resolve(call.cwd, target)}
            call.files(
                "delete", [source], whole_folder="temp" in places and not posixpath.splitext(source)[1]
            )
        name = source.removesuffix(LISTED).rstrip("/").rpartition("/")[2]
        # Some forms copy what the folder holds, hidden files too, and not the folder.
        merges = is_whole and call.name != "mv" and (source.endswith("/") or name in (".", ".."))
        call.files("write", [f"{target.removesuffix(LISTED)}/{DEEP if merges else name}"])
    call.files("write", [target])
    if is_whole:  # what is moved may be a link, or hold one
        call.findings.moved(call.cwd, sources, target)


def _link(call: Invocation) -> None:
    sources, link = _sources_and_target(call)
    for source in sources:
        inside = f"{link}/{source.rstrip('/').rpartition('/')[2]}"
        # What can be done to the link can be done to its target, which is relative to the link's folder.
        folders = {posixpath.dirname(link) or ".", link} if call.has("-s", "--symbolic") else {"."}
        targets = [posixpath.join(folder, source) for folder in sorted(folders)]
        call.files("read", targets)
        call.files("write", [*targets, link, inside])
    call.findings.new_links += call.findings.resolve(call.cwd, link)


def _change_mode(call: Invocation) -> None:
    modes = [arg for arg in call.args if "s" in arg.partition("+")[2] or (len(arg) == 4 and arg[0] in "2467")]
    if modes:
        call.add("change_machine", detail="it sets a program's user or group")
    operands = call.operands if call.has("-x", "-w", "-r") else call.operands[1:]
    call.files("write", [f"{path}/{DEEP}" for path in operands] if call.has("-R") else [])
    call.files("write", operands)


def _make_temporary(call: Invocation) -> None:
    template = call.operands[0] if call.operands else ""
    if template and not call.has("-t"):
        call.output = template.replace("XXX", NUMBER, 1)
    elif "/" in template:
        call.unknown("the template is a path")
    else:
        call.output = f"{call.findings.places.tmpdir or '/tmp'}/tmp.{NUMBER}"
    call.files("write", [call.output])


def _path_part(call: Invocation) -> None:
    operands = list(call.operands)
    suffix = operands.pop() if call.name == "basename" and len(operands) == 2 else ""
    path = operands[0].rstrip("/") if len(operands) == 1 and not call.arguments.options else ANY
    if call.name == "realpath":
        call.output = next(reversed(call.findings.resolve(call.cwd, path)), TEXT)
    elif call.name == "dirname":
        is_plain = path and not has_marker(path)
        call.output = (posixpath.dirname(path) or ".") if is_plain else without_affix(path, "%", "/*") or "/"
    elif path and not has_marker(suffix):
        name = without_affix(path, "##", "*/")
        if name.endswith(suffix) or not has_marker(name):
            call.output = name.removesuffix(suffix) or name


def _tar(call: Invocation) -> None:
    if call.args and not call.args[0].startswith("-"):  # `tar czf` is `tar -czf`
        letters = sorted(call.args[0].replace("C", "?"), key=lambda letter: letter == "f")
        call.run(["tar", "-" + "".join(letters), *call.args[1:]])
        return
    archives = call.values("-f", "--file")
    if any(":" in archive for archive in archives):
        call.unknown("the archive is on another machine")
    creates = call.has("-c", "--create")
    call.files("write" if creates else "read", archives)
    for folder in call.values("-C", "--directory"):
        if creates:  # it holds only for the operands after it
            _search_all(call)
        call.move_to(folder)
    if creates:
        _search_all(call)
    elif call.has("-O", "--to-stdout"):  # it prints the members that it names, or all
        call.files("read", call.operands or [ANY])
    elif call.has("-x", "--extract"):
        _unpack(call, ".")


def _search_all(call: Invocation) -> None:
    for operand in call.operands:
        call.findings.search(call.cwd, operand)


def _unpack(call: Invocation, folder: str) -> None:
    call.files("write", [folder, f"{folder}/{DEEP}"])
    call.findings.new_links += call.findings.resolve(call.cwd, folder)


def _unzip(call: Invocation) -> None:
    if not call.has("-l", "-t", "-p", "-v", "-Z"):
        _unpack(call, (call.values("-d") or ["."])[-1])


def _compress(call: Invocation) -> None:
    if not call.has("-c", "--stdout", "-l", "-t"):
        call.files("write", [*call.operands, *(posixpath.splitext(path)[0] for path in call.operands)])


def _dd(call: Invocation) -> None:
    for operand in call.operands:
        key, _, path = operand.partition("=")
        if key in ("if", "of") or has_marker(key):
            call.files("read" if key == "if" else "write", [path or ANY])


_FIND_FLAGS = word_set(
    "-print -print0 -ls -prune -empty -depth -xdev -mount -quit -true -false -readable -writable -executable "
    "-daystart -noleaf -nouser -nogroup -a -and"
)
_FIND_TESTS = word_set(
    "-name -iname -path -ipath -wholename -regex -iregex -regextype -type -xtype -maxdepth -mindepth -mtime "
    "-mmin -ctime -cmin -atime -amin -newer -newermt -size -perm -user -group -links -lname -inum -printf "
    "-iwholename -ilname -anewer -cnewer -newerct -samefile -uid -gid -fstype"
)


def _take_name_choices(rest: list[str]) -> list[str]:
    """Takes `( -name A -o -name B )` out of find's reversed arguments if it comes before any action."""
    words = rest[::-1]
    start = words.index("(") if "(" in words else 0
    end = words.index(")") if ")" in words else 0
    group = words[start + 1 : end]
    is_plain = len(group) % 3 == 2 and {*group[::3]} <= {"-name", "-iname"} and {*group[2::3]} <= {"-o"}
    if not is_plain or start % 2 or not {*words[:start:2]} <= {"-type", "-maxdepth", "-mindepth"}:
        return []
    if not {"-delete", "-exec"} & {*words}:  # a list of names is followed only as one pattern
        return []
    rest[:] = [*words[:start], *words[end + 1 :]][::-1]
    return ["/" + as_glob(value.replace("\\", "")) for value in group[1::3]]


def _find(call: Invocation) -> None:
    rest, roots = call.args[::-1], []
    while rest and rest[-1] in ("-H", "-P", "-E", "-L"):
        rest.pop()
    while rest and rest[-1][:1] not in "-(!":
        roots.append(rest.pop().removesuffix(LISTED))
    roots = roots or ["."]
    call.files("list", roots)
    if any(map(may_be_option, call.args)):
        call.unknown("an argument is not known in advance, and may be an option")
    choices = _take_name_choices(rest)
    is_simple = not {"-o", "-or", ",", "("} & set(rest)
    name, previous = "", ""

    def found() -> list[str]:
        names = [name] if name or not is_simple or not choices else choices
        return [f"{root.rstrip('/')}/{DEEP}{each}" for root in roots for each in names]

    printed: list[str] = []
    while rest:
        word = rest.pop()
        if word in _FIND_TESTS and rest:
            value = rest.pop()
            if word in ("-name", "-iname") and is_simple and previous not in ("!", "-not"):
                name = "/" + as_glob(value.replace("\\", ""))
            printed += [TEXT] * (word == "-printf")
        elif word == "-delete" and previous == "-empty" and is_simple and not {"!", "-not"} & {*call.args}:
            call.add("discard", detail="it deletes empty files and folders, which git may need")
        elif word == "-delete":
            call.files("delete", found(), whole_folder=True)
        elif word in ("-exec", "-ok"):
            command: list[str] = []
            while rest and rest[-1] != ";" and (rest[-1] != "+" or command[-1:] != ["{}"]):
                command.append(rest.pop())
            del rest[-1:]
            for path in found():
                call.run([arg.replace("{}", path) for arg in command])
            printed.append(TEXT)
        elif word in ("-print", "-print0"):
            printed += found()
        elif word not in _FIND_FLAGS and word not in ("(", ")", "!", "-not", "-o", "-or"):
            call.unknown(f"the option {word} is not followed")
        previous = word
    printed = printed or found()
    if len(roots) > 1 and TEXT not in printed and "-ls" not in call.args:
        paths = [path for root in roots for path in call.findings.resolve(call.cwd, root) or ["/"]]
        printed = [normalised(f"{posixpath.commonpath(paths)}/{DEEP}{name}")]
    if len(printed) == 1 and printed[0] != TEXT and "-ls" not in call.args:
        call.output = printed[0] + LISTED


def _fd(call: Invocation) -> None:
    call.files("list", call.operands[1:] or ["."])
    endings = call.values("-e", "--extension")
    if len(call.operands) < 3:
        name = f"/{STAR}.{endings[0]}" if len(endings) == 1 else ""
        call.output = f"{(call.operands[1:] or ['.'])[0]}/{DEEP}{name}{LISTED}"


_COPY = "-f -i -n -v -u -t= --target-directory= --force --verbose --no-clobber"
TABLE: Table = {
    "ls": ("<list> -* -I= -w= --ignore=", _ls),
    "eza|exa|lsd|readlink|df": "<list> -*",
    "stat": "<list> -* -c= --format= --printf= -f=",
    "du": "<list> -* -d= --max-depth= --exclude= --files0-from! -X=read --exclude-from=read",
    "tree": "<list> -* -L= -I= -P= --filelimit= -o=write -R! --fromfile!",
    "file": "<list> -* -f! --files-from! -m! --magic-file! -C! --compile!",
    "wc": "<list> -* --files0-from! >number",
    "tokei|scc|cloc": "<list> -t= -e= -s= --exclude= --exclude-dir= --by-file --quiet --sort= --json --files "
    "--include-lang= --exclude-lang= --exclude-ext= --include-ext= --not-match-f= --no-cocomo",
    "basename|dirname": ("-*", _path_part),
    "realpath": ("<list> -*", _path_part),
    "find": ("-* whole", _find),
    "fd|fdfind": (
        "-H -I -u -i -s -g -F -a -p -0 -e= -t= -d= -E= --hidden --no-ignore --glob --full-path --extension= "
        "--type= --max-depth= --exclude= --max-results= --changed-within= --exact-depth= --min-depth= "
        "--color= --size= -S= -1 --ignore-case --case-sensitive --fixed-strings --print0 --no-ignore-vcs",
        _fd,
    ),
    "mkdir": "<make_folder> -p -v -m= --parents",
    "touch": "<write> -a -c -m -d= -t= -r=list --date= --no-create",
    "truncate": "<write> -c -s= --size=",
    "tee": "<write> -a -i --append",
    "rmdir|unlink": "<delete> -v --ignore-fail-on-non-empty",
    "rm": ("-r -R -f -i -v -d --recursive --force --verbose --no-preserve-root", _remove),
    "shred|trash": "<delete> discard -*",
    "cp": (f"{_COPY} -r -R -a -p -P --recursive --archive --preserve --no-preserve=", _copy),
    "mv": (_COPY, _copy),
    "rsync": ("-a -r -v -z -h -n -q --archive --recursive --progress --dry-run --exclude= --include=", _copy),
    "ln": ("-s -f -n -v --symbolic --force", _link),
    "chmod": ("-R -v -f -x -w -r", _change_mode),
    "chown|chgrp|chattr|setfacl": "change_machine <text> <write> -*",
    "mktemp": ("-d -t -q -u --directory", _make_temporary),
    "tar": (
        "-c -x -t -z -j -J -v -p -O -f= -C= --create --extract --list --gzip --file= --directory= --exclude= "
        "--strip-components= --wildcards --verbose --to-stdout",
        _tar,
    ),
    "zip": "<write> <search> -r -q -j -x=",
    "unzip": ("<read> <text> -l -t -p -v -Z -o -q -n -j -d=", _unzip),
    "zipinfo": "<list> <text> -*",
    "gzip|gunzip|bzip2|bunzip2|xz|unxz|zstd": (
        "<read> -c -d -k -f -l -t -v --stdout --decompress",
        _compress,
    ),
    "dd": ("", _dd),
}
