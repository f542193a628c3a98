"""What it means to read or to set an environment variable."""

import re

from custos.shell.findings import EffectList
from custos.shell.values import has_unknown

_SECRET = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|PRIVATE|APIKEY|(?:^|_)(?:KEY|PASS|PAT|AUTH|DSN|COOKIE|WEBHOOK)(?:_|$)"
    r"|(?:DATABASE|DB|REDIS|MONGO\w*|POSTGRES\w*|PROD\w*)_UR[LI]|CONNECTION_?STRING",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"GIT_(?:(?:AUTHOR|COMMITTER)_\w+|TERMINAL_PROMPT|OPTIONAL_LOCKS|MERGE_AUTOEDIT|LFS_SKIP_SMUDGE)"
    r"|PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|IOENCODING|UTF8|FAULTHANDLER)|NODE_(?:ENV|NO_WARNINGS)"
    r"|GH_(?:NO_UPDATE_NOTIFIER|PROMPT_DISABLED|FORCE_TTY)|CARGO_(?:TERM_\w+|INCREMENTAL|BUILD_JOBS)"
    r"|DOCKER_BUILDKIT|UV_(?:FROZEN|LOCKED|NO_SYNC|OFFLINE|NO_PROGRESS|LINK_MODE)|DOTNET_(?:NOLOGO|CLI_TELE\w+)"
    r"|DOTNET_(?:ENVIRONMENT|ROLL_FORWARD|CLI_UI_LANGUAGE)|NODE_DISABLE_COLORS|PYTHONTRACEMALLOC"
    r"|CARGO_(?:PROFILE_\w+_(?:DEBUG|LTO|OPT_LEVEL|CODEGEN_UNITS)|NET_OFFLINE)|PYTHON(?:DEVMODE|ASYNCIODEBUG|SAFEPATH)"
    r"|PIP_(?:DISABLE_PIP_VERSION_CHECK|NO_INPUT|QUIET)|COMPOSE_(?:PROFILES|BAKE|PROGRESS)|TF_CPP_MIN_LOG_LEVEL"
    r"|DOTNET_(?:SKIP_FIRST_TIME_EXPERIENCE|SYSTEM_GLOBALIZATION_INVARIANT)|BUNDLE_(?:FROZEN|WITHOUT)"
)
# These change which program runs, what it loads, or where it connects.
_STEERING = re.compile(
    r"(?:LD|DYLD|GIT|GH|SSH|SSL|BASH|ZSH|XDG|NPM|YARN|PNPM|BUN|COREPACK|NODE|PIP|UV|POETRY|CARGO|RUSTUP|BUNDLE|GEM"
    r"|DOCKER|COMPOSE|AWS|CLOUDSDK|TF|CUSTOS|CLAUDE|CODEX|OPENCODE|DOTNET|MISE|GLAB|GITLAB)_\w*"
    r"|(?:PYTHON|PERL|RUBY|LESS|KUBE|RUSTC|MAKE|PG(?:HOST|SERVICE))\w*"
    r"|\w*(?:_PROXY|OPTS?|OPTIONS|FLAGS|EDITOR|PAGER|ASKPASS|_COMMAND|_HOME|_PLUGINS|CONFIG_(?:PATH|FILE|DIR))"
    r"|(?:CD|F|CLASS|MAN|LOC|GCONV_|AWK|AWKLIB|GO|MODULE_)?PATH|(?:WGET|INPUT)RC|GO(?:PROXY|ROOT|ENV|BIN|SUMDB)"
    r"|HOME|ENV|IFS|SHELL|PS[0-4]|PWD|OLDPWD|TMPDIR|ZDOTDIR|GLOBIGNORE|EXECIGNORE|POSIXLY_CORRECT|VISUAL|BROWSER"
    r"|CC|CXX|LD|AR|GZIP|BZIP2?|UNZIP|TAPE|HISTFILE|HOSTALIASES|(?:READ)?NULLCMD|MAGIC"
    # bash evaluates what is assigned to these as arithmetic.
    r"|S?RANDOM|OPTIND|HISTCMD|SECONDS|LINENO"
)
_LOWER_CASE_STEERING = re.compile(r"\w+_proxy|npm_config_\w+", re.IGNORECASE)
_DOES_NOTHING = re.compile(r"true|:|cat|")
_PLAIN_FLAGS = re.compile(
    r"(?: *(?:--max[-_]old[-_]space[-_]size=\d+|--(?:experimental-vm-modules|no-warnings|no-deprecation"
    r"|enable-source-maps|openssl-legacy-provider|trace-warnings|expose-gc|experimental-strip-types)|-Wall|-Werror"
    r"|-Wextra|-fsanitize=[a-z,]+|-fPIC|-j\d+|-std=[\w+]+|-Dfile\.encoding=[\w-]+"
    r"|-Xm[sx]\w+|-[DAW] ?[a-z_:-]+|-O\d|-g|-(?:mod|tags|count|buildvcs)=[\w,]+)(?= |$))*"
)
_PLAIN_SETTINGS = re.compile(
    r"GOPROXY=off|PYTHONWARNINGS=[a-z]+|RUSTC_WRAPPER=|C(?:C|XX)=(?:gcc|g\+\+|clang(?:\+\+)?)(?:-[0-9]+)?"
    r"|(?:A|UB|T|L)SAN_OPTIONS=(?:(?:detect_leaks|halt_on_error|abort_on_error|print_stacktrace)=[01]:?)+"
)
_SEARCH_PATHS = frozenset({"PYTHONPATH", "NODE_PATH", "CLASSPATH", "MYPYPATH", "RUBYLIB", "PERL5LIB"})
_PROJECT_PROGRAMS = re.compile(r"/(?:node_modules/\.bin|\.?venv/bin)$")
_SERVER = re.compile(r"[a-z+]+://(?:[^/@]*@)?([^/:?]+)")
_LOCAL_HOST = re.compile(r"localhost|127\.0\.0\.1|0\.0\.0\.0|(?:.*\.)?(?:example\.com|test|invalid)|\[")


def note_read(findings: EffectList, name: str) -> None:
    """Notes that a variable that the line did not set is read, if it may hold a secret."""
    if name.upper().startswith("CUSTOS_") and _SECRET.search(name):
        findings.add("read", label="gate", detail=f"${name}")
    elif _SECRET.search(name) or has_unknown(name):
        findings.add("read", label="secret", detail=f"${name}")


def note_dump(findings: EffectList) -> None:
    findings.add("read", label="secret", detail="the whole environment")


def note_assignment(findings: EffectList, cwd: str, name: str, value: str) -> None:
    """Notes an assignment that may steer later programs. Any variable may already be exported."""
    if _HARMLESS.fullmatch(name) or not (_STEERING.fullmatch(name) or _LOWER_CASE_STEERING.fullmatch(name)):
        return
    if name.endswith(("EDITOR", "PAGER")) and _DOES_NOTHING.fullmatch(value):
        return
    if name.endswith(("OPTS", "OPTIONS", "FLAGS")) and _PLAIN_FLAGS.fullmatch(value):
        return
    if name in ("CARGO_TARGET_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR", "PYTHONPYCACHEPREFIX"):
        findings.file("write", cwd, value)
        return
    if _PLAIN_SETTINGS.fullmatch(f"{name}={value}"):
        return
    if name in _SEARCH_PATHS or name in ("PATH", "JAVA_HOME", "ANDROID_HOME", "DOTNET_ROOT", "GOROOT"):
        wanted = "workspace" if name in _SEARCH_PATHS else "installed"
        folders = [findings.resolve(cwd, item) for item in value.split(":") if item != inherited(name)]
        if name == "PATH":  # any program may then be the project's, as after `activate`
            for paths in [paths for paths in folders if paths and _PROJECT_PROGRAMS.search(paths[0])]:
                if all(findings.places.place(path) == "workspace" for path in paths):
                    findings.add("run_project", path=paths[0], place="workspace")
                    folders.remove(paths)
        if all(paths and all(findings.places.place(path) == wanted for path in paths) for paths in folders):
            return
    findings.unknown(f"{name} changes what programs run or load")


def inherited(name: str) -> str:
    """Returns a stand-in for the value that a search path already has, or "" for any other variable."""
    return "/usr/bin" if name == "PATH" else "." if name in _SEARCH_PATHS else ""


def note_passed(findings: EffectList, name: str, value: str) -> None:
    """Notes a variable that points the project's code at a server elsewhere."""
    server = _SERVER.match(value)
    host = server[1] if server else value if name.endswith("HOST") else ""
    if host and not _LOCAL_HOST.fullmatch(host):
        findings.add("change_remote", host=host, place="outside", detail=f"{name} points the code at it")
    elif name != "NODE_ENV" and value.lower() in ("prod", "production", "live"):
        findings.add("change_remote", label="release", detail=f"{name} points the code at production")
