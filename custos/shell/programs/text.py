"""Programs that print, search and edit text."""

import re

from custos.shell import environment
from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import (
    COUNTED,
    DEEP,
    LISTED,
    LOGGED,
    NUMBER,
    NUMBERED,
    STAR,
    TEXT,
    has_marker,
    has_unknown,
    is_known_by_line,
    shown,
    tool_globs,
)

_COMMIT = re.compile(r"HEAD|@|(?:main|master|[0-9a-f]{6,})\b|(?:origin|upstream|refs)/|stash|v[0-9]|.*[~^]")


def _cat(call: Invocation) -> None:
    if not call.args:
        call.output = call.stdin


def _cut(call: Invocation) -> None:
    if call.stdin == NUMBERED and not call.operands and call.arguments.options == [("-d", ":"), ("-f", "1")]:
        call.output = NUMBER
    elif not call.operands and call.arguments.options == [("-d", " "), ("-f", "1")]:
        _first_field(call)


def _first_field(call: Invocation) -> None:
    if call.stdin in (COUNTED, LOGGED, NUMBER):
        call.output = call.stdin[0]


def _tr(call: Invocation) -> None:
    if call.stdin == NUMBER and call.args in (["-d", " "], ["-d", "[:space:]"], ["-d", "\\n"]):
        call.output = NUMBER


def _echo(call: Invocation) -> None:
    text = " ".join(call.args)
    if not text.startswith("-") and "\\" not in text and (len(call.args) == 1 or LISTED not in text):
        call.output = text if text.endswith(LISTED) else text + "\n"


def _printf(call: Invocation) -> None:
    if call.args and (call.args[0].startswith("-v") or has_unknown(call.args[0][:2])):
        call.unknown("printf may set a variable")
    elif call.args and re.search(r"%[-+ #0-9.]*n", call.args[0]):
        call.unknown("printf sets a variable")


def _grep(call: Invocation) -> None:
    patterns, paths = call.values("-e", "--regexp"), call.operands
    if not patterns and not call.has("-f", "--file", "--files", "--type-list"):
        patterns, paths = paths[:1], paths[1:]
    is_grep = call.name.endswith("grep") and call.name != "git grep"
    recursive = not is_grep or call.has(
        "-r", "-R", "--recursive", "--dereference-recursive", "-d", "--directories"
    )
    inverts = call.has("-v", "--invert-match", "--passthru", "-f", "--file")
    counts = call.has("-c", "--count") and not paths and not recursive
    lists = call.has("-l", "--files-with-matches", "--files", "--files-without-match")
    globs = [glob for glob in call.values("--include", "-g", "--glob", "--iglob") if glob[:1] != "!"]
    names = [name for glob in globs for name in tool_globs(shown(glob))]
    if any(map(has_unknown, globs)) or (is_grep and call.has("--exclude")):
        names = []  # grep reads a file that neither option names
    if not paths and (is_grep and not recursive):
        keeps_lines = all(name in ("-v", "-i", "-E", "-F", "-e") for name, _ in call.arguments.options)
        call.output = (
            NUMBER if counts else call.stdin if keeps_lines and is_known_by_line(call.stdin) else TEXT
        )
        return
    if call.name == "git grep" and call.arguments.before_dashes is None and any(map(_COMMIT.match, paths)):
        paths = [*paths, "."]  # in a commit, it searches every file
    for path in paths or ["."]:
        if call.has("--files"):
            call.files("list", [path])
        elif call.has("-R", "--dereference-recursive", "--follow") or (not is_grep and call.has("-L")):
            call.findings.search(call.cwd, f"{path}/{DEEP}", () if inverts else patterns, names)
        if path != "-" and not call.has("--files"):
            reads_ignored = is_grep or any(
                name.startswith(("-u", "--no-", "--un")) for name, _ in call.arguments.options
            )
            call.findings.search(
                call.cwd, path, () if inverts else patterns, names, skips_ignored=not reads_ignored
            )
    if is_grep and not recursive and len(paths) == 1 and not has_marker(paths[0]):
        shaping = {name for name, _ in call.arguments.options} - {"-i", "-E", "-F", "-e", "-w", "-m"}
        call.output = NUMBER if shaping == {"-c"} else NUMBERED if shaping == {"-n"} else TEXT
    if lists and len(paths) * len(names or [""]) <= 8 and not call.has("--label", "--json", "--stats"):
        roots = [path.removesuffix(LISTED) for path in paths or ["."]]
        found = [each for root in roots for each in (_files_under(root, names) if recursive else [root])]
        call.output = "\n".join(pattern + LISTED for pattern in found)


def _files_under(root: str, names: list[str]) -> list[str]:
    if root.endswith(STAR) or "." in root.rpartition("/")[2][1:]:  # a file, or a folder all the same
        return [root + DEEP]
    endings = ["/" + name.rpartition("/")[2] for name in names] or [""]
    return [f"{root.rstrip('/')}/{DEEP}{ending}" for ending in endings]


# sed's commands that touch only the text that passes through it.
_SED_CLASS = r"\[\^?+\]?+(?:\[:\w+:\]|(?!\[[.=:])[^\]\n])*+\]"
_SED_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|[+~][0-9]+|/(?:[^/\\\n\[]|\\.|{_SED_CLASS})*/[IM]*)"
_SED_COMMAND = (
    rf"[\s;]*(?:{_SED_ADDRESS}(?: *, *{_SED_ADDRESS})?)?[ !]*"
    r"(?:[{}]|(?:[pPdDnNgGhHxz=]|[lqQ] *[0-9]*|[:btT] *\w*)(?= *(?:[;}\n]|\Z))|[aic](?:[^\\\n]|\\[\s\S])*"
    rf"|y/[\w-]*/[\w-]*/|s(?P<d>[^\w\s\\\[\]])(?:(?!(?P=d))[^\\\n\[]|\\.|{_SED_CLASS})*(?P=d)"
    r"(?:(?!(?P=d))[^\\\n]|\\[\s\S])*(?P=d)[gpiImM0-9]*(?= *(?:[;}\n]|\Z)))"
)


def _sed(call: Invocation) -> None:
    operands = [operand for operand in call.operands if operand]  # BSD's `-i ''`
    scripts = call.values("-e", "--expression")
    if not scripts:
        scripts, operands = operands[:1], operands[1:]
    script, at = "\n".join(scripts).replace(NUMBER, "0").rstrip("; \n"), 0
    while at < len(script) and (command := re.compile(_SED_COMMAND).match(script, at)):
        at = command.end()
    if at < len(script) or has_marker(script):
        call.unknown("the script may run commands, or read or write other files")
    call.files("read", operands)
    for suffix in call.values("-i", "--in-place"):
        if not re.fullmatch(r"[\w.~-]*", suffix):
            call.unknown("the backup's suffix may name another folder")
        call.files("write", operands + [operand.removesuffix(LISTED) + suffix for operand in operands])


_AWK_REACHES_OUT = re.compile(r"system\s*[(#]|getline|ENVIRON|ARGV|SYMTAB|@\s*\w+\s*[(\"]|\\\n")
# What a print statement holds before its end, or before anything that could hide its end.
_AWK_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_AWK_PRINT = re.compile(
    rf'print(?:{_AWK_STRING}|\((?:{_AWK_STRING}|[^();}}"/#|\n])*+\)|(?<=[0-9)\]])/|[^;}}"/#>|])*+'
)
# With no pipe before it and no file after it, `getline` takes the next line of the input.
_AWK_NEXT_LINE = re.compile(r"(?<=[{;]) *getline(?: +[a-z]\w*)? *(?=[;}])")


def _awk(call: Invocation) -> None:
    program = call.operands[0].replace(NUMBER, "0") if call.operands else ""
    last_redirection = max(program.rfind(">"), program.rfind("|"))
    starts = [found.start() for found in re.finditer("print", program)]
    ends = [found.end() for start in starts[:64] if (found := _AWK_PRINT.match(program, start))]
    redirects = len(starts) > 64 or any(end <= last_redirection and program[end] not in ";}" for end in ends)
    if redirects or has_marker(program) or _AWK_REACHES_OUT.search(_AWK_NEXT_LINE.sub(" ", program)):
        call.add("run_other", detail="the awk program may run commands, or read or write other files")
    call.files("read", [operand for operand in call.operands[1:] if not re.match(r"\w+=", operand)])
    if len(call.args) == 1 and re.fullmatch(r"\{ *print \$1 *\}", program):
        _first_field(call)
    elif (
        re.fullmatch(r"/[^/\\\[]*/ *\{ *print F?NR(?:; *exit)?;? *\}", program) and not call.arguments.options
    ):
        call.output = TEXT if any("=" in word or has_marker(word) for word in call.operands[1:]) else NUMBER


def note_jq_filter(call: Invocation, text: str) -> None:
    if re.search(r"(?<![.\w\"])(?:str)?env\b(?!\s*:)|\$\s*ENV\b|envsubst", text):
        environment.note_dump(call.findings)
    elif has_unknown(text) or re.search(
        r"(?<![.\w\"])(?:(?:import|include)\s*\"|(?:load\w*|eval|system)\s*\()", text
    ):
        call.unknown("the filter may read other files")


def _jq(call: Invocation) -> None:
    # Each of these options has a second value, which stands among the operands.
    seconds = [call.args[at + 2] for at, arg in enumerate(call.args[:-2]) if arg in ("--arg", "--argjson")]
    operands = list(call.operands)
    for value in seconds:
        if value in operands:
            operands.remove(value)
    if call.name == "yq" and operands[:1] in (["e"], ["eval"]):
        del operands[0]
    note_jq_filter(call, " ".join(operands[:1]))
    files = operands[len(operands) > 1 or call.name == "jq" :]
    call.files("read", files)
    call.files("write", files if call.has("-i", "--inplace") else [])


def _diff(call: Invocation) -> None:
    for operand in call.operands:
        call.findings.search(call.cwd, operand)


def _perl(call: Invocation) -> None:
    scripts = call.values("-e", "-E")
    # Substitutions and matches without code or variables of their own are what sed does.
    plain = r"s([/|#])(?:(?!\1)[^\\@$]|\\.|\$(?=\1))*\1(?:(?!\1)[^\\@$]|\\.|\$[1-9&](?![\[{-]))*\1[gimsx]*"
    match = r"/(?:[^/\\@$]|\\.|\$(?=/))*/i?"
    plain = rf"\s*(?:(?:{plain}|print (?:if|unless) {match}(?: ?\.\. ?{match})?)\s*(?:;\s*|\Z))+"
    if not scripts and call.operands:
        call.run_script(call.operands[0], call.operands[1:])
    elif len(scripts) == 1 and re.fullmatch(plain, scripts[0]) and not re.search(r"\([?*]+\{", scripts[0]):
        # perl opens its operands as `open` does, where a name can be a command.
        is_odd = has_marker(scripts[0]) or any(re.search(r"[|<>\s]", path) for path in call.operands)
        if is_odd or any(suffix not in ("", ".bak") for suffix in call.values("-i")):
            call.unknown("the substitution or its files are not plain")
        call.files("read", call.operands)
        call.files("write", call.operands if call.has("-i") else [])
    else:
        call.add("run_other", detail="an inline program")


def _convert(call: Invocation) -> None:
    """Checks a program that takes URLs, lists of files or scripts where it takes files and formats."""
    formats = call.values("-t", "-f", "--to", "--from")
    is_foreign = any(re.search(r"[:@|]", word) for word in call.operands + call.values("-i"))
    if is_foreign or not {*formats} <= {"plain", "markdown", "gfm", "docx"}:
        call.unknown("an argument may name a URL, a script or other files")


def note_patch(call: Invocation) -> None:
    """Notes the files that a unified diff changes, which may be any if its text is not known."""
    call.files("write", [f"./{DEEP}"])


def patch_files(text: str) -> list[tuple[str, str]]:
    """Returns the access and the path for each file in a patch of Codex's `apply_patch` format."""
    found = re.findall(
        r"^\s*\*\*\* (Add File|Update File|Delete File|Move to): *(.*?)\s*$", text, re.MULTILINE
    )
    moved = {found[at - 1][1] for at, (verb, _) in enumerate(found) if verb == "Move to"}
    return [("delete" if verb == "Delete File" or path in moved else "write", path) for verb, path in found]


def _apply_patch(call: Invocation) -> None:
    text = call.args[0] if call.args else call.stdin
    if has_marker(text) or not (files := patch_files(text)):
        call.unknown("the patch's files are not known")
        return
    for access, path in files:
        call.files(access, [path])


_SEARCH = (
    "-e= --regexp= -f=read --file=read -A= -B= -C= -m= --after-context= --before-context= --context= "
    "--max-count="
)
_RG = (
    f"{_SEARCH} -g= --glob= --iglob= -t= --type= -T= --type-not= -r= --replace= -M= --max-columns= -d= "
    "--max-depth= -j= --threads= --color= --sort= --sortr= --max-filesize= --type-add= -E= --encoding= -i "
    "-n -N -l -c -w -x -v -o -F -P -U -S -s -H -I -L -u -a -q -p -0 -b -h -. --files --hidden --no-ignore "
    "--no-ignore-vcs --follow --json --line-number --no-line-number --ignore-case --smart-case "
    "--case-sensitive --fixed-strings --word-regexp --count --count-matches --files-with-matches "
    "--files-without-match --invert-match --only-matching --multiline --multiline-dotall --pcre2 --heading "
    "--no-heading --with-filename --no-filename --no-messages --vimgrep --stats --column --trim --text "
    "--null --quiet --passthru --type-list --unrestricted --pretty --max-columns-preview "
    "--ignore-file=read "
    "--no-config --no-ignore-parent --no-require-git --one-file-system --line-regexp --binary --crlf "
    "--engine= --no-unicode --no-ignore-dot --no-ignore-global --no-ignore-exclude --glob-case-insensitive "
    "--line-buffered --byte-offset --include-zero --context-separator= --no-context-separator --colors= "
    "--field-match-separator= --no-hidden --sort-files --maxdepth= --no-column --no-follow"
)
GREP = (
    f"{_SEARCH} -* --recursive --dereference-recursive --invert-match --include= --exclude= --exclude-dir= "
    "--exclude-from=read -d= --directories= -D=",
    _grep,
)
GIT_GREP = (f"{_SEARCH} -* --invert-match -O! --open-files-in-pager! --textconv!", _grep)
TABLE: Table = {
    "cat": ("<read> -*", _cat),
    "head|tail": "<read> -* -n= -c= --lines= --bytes= >filter",
    "nl|tac|rev|fold|fmt|expand|unexpand|paste|join|comm|cmp|od|zcat|bzcat|xzcat|more": "<read> -*",
    "hexdump": "<read> -* -e= -f=read",
    "strings|nm|size|otool|readelf": "<read> -* --plugin!",
    "objdump": "<read> -d -D -h -t -T -x -s -p -C -S",
    "cut": ("<read> -* -d= -f= -c= -b= --delimiter= --fields=", _cut),
    "column": "<read> -* -s= -c=",
    "md5sum|md5|sha1sum|sha256sum|sha512sum|shasum|cksum|b2sum": "<read> -*",
    "less|bat": "<read> -n -N -p -R -S --plain -r= --line-range= --style=",
    "base64": "<read> -d -D --decode -w= -i=read -o=write",
    "xxd": "<read> <write> -p -r -i -b -u -l= -s= -c= -g=",
    "iconv": "<read> -c -f= -t= -o=write",
    "uniq": "<read> <write> -c -d -u -i -D -f= -s= -w= --count --ignore-case --repeated --unique >filter",
    "sort": "<read> -b -d -f -g -h -M -n -r -R -s -u -V -z -c -k= -t= -o=write --reverse --unique "
    "-m -i -C -S= --parallel= --check --random-sort --general-numeric-sort --zero-terminated "
    "--stable --ignore-case --human-numeric-sort --field-separator= "
    "--numeric-sort --version-sort --key= --output=write >filter",
    "diff": ("-* -U= -x= -I= --exclude= --from-file=search --to-file=search -X=read -l! --paginate!", _diff),
    "tr": ("-*", _tr),
    "expr|yes": "-*",
    "bc": "<read> -l -q",
    "echo": ("-*", _echo),
    "printf": ("-*", _printf),
    "grep|egrep|fgrep": GREP,
    "rg": (_RG, _grep),
    "ag|ack": ("-i -l -n -w -c -Q -A= -B= -C= -u", _grep),
    "sed|gsed": (
        "-n -E -r -s -u -z -i~ --in-place -e= --expression= --quiet --silent --regexp-extended",
        _sed,
    ),
    "awk|gawk|mawk": ("-F= -v=", _awk),
    "jq": ("-* --arg= --argjson= --indent= -f! --from-file! -L! --slurpfile! --rawfile! --argfile!", _jq),
    "yq": ("-r -P -e -C -M -N -i --inplace -o= -p= -I= -y -c --output-format= --no-colors", _jq),
    "perl": ("-p -n -w -l -c -0 -7 -i~ -e= -E=", _perl),
    "patch": ("<write> -p= -i=read -R -N -s --dry-run", note_patch),
    "apply_patch|applypatch": ("-*", _apply_patch),
    "ast-grep|sg": ("-p= --pattern= -l= --lang= --json", _diff),
    "xmllint": "<read> --noout --format --xpath=",
    "pdfinfo|mdls|afinfo": "<read>",
    "shuf": "<read> -n=",
    "colordiff|diffstat": "<read>",
    "dot": "<read> -T= -o=write",
    "zgrep|ggrep": GREP,
    "numfmt|factor": "-*",
    "dos2unix|unix2dos": "<write> -q",
    "plutil": "<read> whole -lint -p",
    "pdftotext": "<read> <write> whole -layout -raw -q -enc= -f= -l=",
    "pdftoppm": "<read> <write> whole -png -jpeg -r= -f= -l= -singlefile -scale-to=",
    "pandoc": ("<read> -t= -f= --to= --from= --wrap=", _convert),
    "identify": ("<read> whole -verbose -ping", _convert),
    "ffprobe": (
        "<read> whole -v= -loglevel= -hide_banner -show_format -show_streams -show_entries= -select_streams= "
        "-of= -print_format= -i=read",
        _convert,
    ),
    "sips": "<read> -g= --getProperty=",
}
