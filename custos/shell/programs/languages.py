"""Task runners, and the toolchains of Go, Rust, Java, Ruby, .NET, C and other languages."""

import re

from custos.shell import environment
from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import DEEP, LISTED, has_marker

_SBT_COMMAND = re.compile(
    r"(?:[\w-]+ ?/ ?)*(?:(?:compile|test|run|clean|assembly|package|doc|scalafmt\w*|scalafix\w*)"
    r"|(?:testOnly|testQuick) [\w.* -]+)"
)


def _make(call: Invocation) -> None:
    tasks = [operand for operand in call.operands if "=" not in operand]
    for setting in (operand for operand in call.operands if "=" in operand):
        name, _, value = setting.partition("=")
        environment.note_assignment(call.findings, call.cwd, name, value)
        call.assigned = call.assigned | {name: value}
        # A recipe pastes the value into a line of shell.
        if not re.fullmatch(r"\w+", name) or re.search(r"[$`;&|<>\n]", value):
            call.unknown("the variable's value may hold a command")
    if any(re.search(r"[$`;&|<>\n]", task) for task in tasks):
        call.unknown("a recipe's argument may hold a command")
    if {"install", "uninstall"} & set(tasks) and call.name in ("make", "gmake", "ninja"):
        call.add("install", detail="`install` may copy files outside the workspace")
    call.run_tasks(tasks)
    call.pass_to_project(call.args)


def _go_run(call: Invocation) -> None:
    _go_flags(call)
    target, *args = call.operands or ["."]
    if "@" in target or re.match(r"[\w-]+\.[\w.]+/", target):
        call.add("run_other", task=target, detail="a package may be fetched to be run")
    else:
        call.run_script(target.rstrip("/"), args)


def _go_flags(call: Invocation) -> None:
    if any(re.search("-extld|-toolexec|-ccflags", arg) for arg in call.args):
        call.unknown("the flags name a program to run")


def _go_list(call: Invocation) -> None:
    _go_flags(call)
    if all(re.fullmatch(r"\./(?:[\w-]+/)*\.\.\.", arg) for arg in call.args):  # the names of its own packages
        call.output = f"./{DEEP}{LISTED}"


def _sbt(call: Invocation) -> None:
    for command in call.operands:
        if not _SBT_COMMAND.fullmatch(command):
            call.unknown("the command may be code, or publish")


def _php(call: Invocation) -> None:
    if not all(
        re.fullmatch(r"(?:memory_limit|xdebug\.mode|error_reporting)=[\w-]+", each)
        for each in call.values("-d")
    ):
        call.unknown("the setting may load other code")
    _interpreter(call)


def _go_env(call: Invocation) -> None:
    home = call.findings.places.home
    folders = {"GOPATH": home + "/go", "GOMODCACHE": home + "/go/pkg/mod", "GOROOT": "/usr/local/go"}
    call.output = folders.get(" ".join(call.args), call.output)


def _format(call: Invocation) -> None:
    call.files("write" if call.has("-w", "-i") else "read", call.operands)


def _interpreter(call: Invocation) -> None:
    if call.has("-e", "-r") or not call.operands:
        call.add("run_other", detail="an inline program")
    elif call.operands[0] == "artisan":
        call.run(call.operands)
    else:
        call.run_script(call.operands[0], call.operands[1:])


def _maven(call: Invocation) -> None:
    goals = call.operands
    if any(goal.count(":") > 1 or goal == "exec:exec" for goal in goals) or any(
        "exec.exec" in a for a in call.args
    ):
        call.add("run_other", detail="a plugin or program that the line names")


def _java(call: Invocation) -> None:
    for path in call.values("-cp", "-classpath", "--class-path"):
        call.pass_to_project(path.split(":"))
    call.pass_to_project(call.values("-D"))
    if any(value.startswith(("X:On", "run", "boot")) for value in call.values("-X")):
        call.unknown("the option loads or runs other code")
    if call.operands:
        call.run_script(call.operands[0], call.operands[1:])


def _only_files(call: Invocation) -> None:
    if any(re.search(r"[\\@&|]", word) for word in call.operands):
        call.add("run_other", detail="an inline or fetched program")


def _jar(call: Invocation) -> None:
    if call.args[:1] not in (["tf"], ["tvf"], ["-tf"], ["-tvf"]) or any("@" in arg for arg in call.args):
        call.unknown("only listing an archive is followed")


def _dotnet(call: Invocation) -> None:
    if any(
        re.match(r"[-/]{1,2}(?:t|target):.*(?:publish|deploy|push)|.*(?:BuildEvent|DeployOn)", a, re.I)
        for a in call.args
    ):
        call.run_project(label="release")


def _dotnet_program(call: Invocation) -> None:
    if call.operands[0].endswith(".dll") and not has_marker(call.operands[0]):
        call.run_script(call.operands[0], call.operands[1:])
    else:
        call.unknown("the subcommand is not known")


def _mise_exec(call: Invocation) -> None:
    call.run_project()
    call.run(call.operands)


_PROJECT, _TASKS = "run_project -*", "<task> -*"
_RELEASES, _INSTALLS = "change_remote:release -*", "install -*"
_GO = f"{_PROJECT} whole -exec! -toolexec! -vettool! -overlay! -C=folder -o=build -run= -skip= -bench= -tags="
_CARGO = f"{_PROJECT} --config! -Z! --manifest-path=code --bin=task"
TABLE: Table = {
    "make|gmake": ("-* -C=folder --directory=folder -f=code --file=code --makefile=code -E! --eval!", _make),
    "ninja": ("-* -C=folder -f=code", _make),
    "just": (
        "-* -f=code --justfile=code -d=folder -c! --command! --shell! --shell-arg! --set! --chooser!",
        _make,
    ),
    "task|mage": ("-* -t=code --taskfile=code -d=folder --dir=folder -g! --global!", _make),
    "mise": "-q -C=folder --cd=folder",
    "mise run|r": _TASKS,
    "mise exec|x": ("<rest>", _mise_exec),
    "mise tasks|ls|list|current|which|where|doctor": "-*",
    "mise install|i": "run_project <install>",
    "mise use|upgrade|uninstall|trust|plugins|settings|set|self-update|implode": "change_machine -*",
    "mise env": "secret -*",
    "mise test|lint|fmt|build|check|format|dev": _PROJECT,
    "nix develop": "run_project <command> -c --command",
    "devbox run": _TASKS,
    "xcrun simctl list": "-*",
    "xcrun swift|swift-format|swiftc|xcodebuild|clang": ("-* whole", lambda call: call.run(call.words[1:])),
    "direnv exec": "run_project <text> <command>",
    "bazel|bazelisk|buck2 build|test|query|cquery|coverage|info": f"{_PROJECT} --run_under!",
    "bazel|bazelisk|buck2 run": f"{_TASKS} --run_under!",
    "cmake": f"{_PROJECT} -D= -B= -S= -G= -E! -P=code --install:change_machine --target=task",
    "ctest|clang-tidy|cppcheck": _PROJECT,
    "shellcheck|actionlint|hadolint|tflint|typos|taplo|vale|stylua|luacheck": _PROJECT,
    "meson setup|compile|test": _PROJECT,
    "cc|c++|gcc|g++|clang|clang++|rustc|javac|kotlinc|swiftc|protoc|gfortran|nasm": f"{_PROJECT} whole "
    "-o=build -wrapper! -fplugin!",
    "gofmt|gofumpt|goimports": ("whole -l -w -s -d -e -r= -extra -local=", _format),
    "shfmt": ("whole -l -w -d -s -ci -bn", _format),
    "clang-format": ("whole -i -n --dry-run --Werror --style=", _format),
    "buf lint|generate|format|build|breaking": _PROJECT,
    # Go
    "go": "whole -C=folder",
    "go build|test|vet|fmt|fix|generate|work": (_GO, _go_flags),
    "go list": (_GO, _go_list),
    "go run": ("<rest> whole -race -v -tags= -mod= -ldflags= -trimpath -buildvcs -cover", _go_run),
    "go doc|version": "-*",
    "go env": ("whole -json", _go_env),
    "go clean": "run_project whole -cache -testcache",
    "go mod tidy|download|verify|vendor|graph|why|init": _PROJECT,
    "go mod edit": _INSTALLS,
    "go get|install": _INSTALLS,
    "go tool": "<task> -* whole -o=write",
    "golangci-lint|staticcheck|govulncheck|gosec|revive|errcheck|deadcode|mockgen|mockery|ginkgo|gopls|"
    "air": _PROJECT,
    "gotestsum": f"{_PROJECT} --raw-command! --post-run-command! -exec! -toolexec!",
    "sqlc|templ|swag generate|vet|fmt|init|compile": _PROJECT,
    "goreleaser check|build": _PROJECT,
    "goreleaser release": _RELEASES,
    # Rust
    "cargo": "-q --quiet -v --verbose --color= --locked --offline --frozen",
    "cargo build|b|check|c|test|t|bench|clippy|fmt|doc|nextest|fix|clean|tree|metadata|fetch|expand|"
    "insta|deny|audit|machete|udeps|llvm-cov|tarpaulin|miri|package|generate-lockfile|hack": _CARGO,
    "cargo run|r": f"{_CARGO} <task> -p= --package= --features= --profile=",
    "cargo version": "",
    "cargo tauri build|dev|info": _PROJECT,
    "rustup default": "<change_machine>",
    "cargo xtask|make": _TASKS,
    "cargo new|init": "<write> --lib --bin --name=",
    "cargo add|remove|install|uninstall|update|binstall": _INSTALLS,
    "cargo search|info": "fetch:registry --limit=",
    "cargo outdated|semver-checks|mutants|fuzz|locate-project|pkgid|sort|shear|bloat|msrv|public-api": _CARGO,
    "cargo publish|yank|owner|release": _RELEASES,
    "rustfmt": _PROJECT,
    "rustup show|which": "-*",
    "rustup toolchain|target|component list": "-*",
    "rustup run": "<text> <command>",
    "rustup *": "change_machine -*",
    "wasm-pack|trunk build|test": _PROJECT,
    # Java
    "mvn|mvnw": (f"{_TASKS} whole -f=code -pl=", _maven),
    "gradle|gradlew": f"{_TASKS} -p=folder --project-dir=folder -I! --init-script! --tests= -x= "
    "--scan:change_remote",
    "sbt": ("run_project whole -batch -client -no-colors", _sbt),
    "ant|lein": f"{_TASKS} whole",
    "java": ("<rest> -jar --enable-preview -cp= -classpath= --class-path= -ea -D~ -X~", _java),
    "javap|ktlint|detekt|checkstyle|scalafmt": _PROJECT,
    # Ruby
    "ruby": ("<rest> -w -W~ -c -I= -r= -e=", _interpreter),
    "bundle": "run_project",
    "bundle exec": "run_project <command>",
    "bundle install|check|list|lock|platform": "run_project -j= --jobs= --quiet --local",
    "bundle show|info": "run_project --path",
    "bundle outdated": "run_project fetch:registry",
    "bundle add|remove|update": _INSTALLS,
    "rake": f"{_TASKS} -e! -E! -p! --execute! --execute-print! --execute-continue! -f=code",
    "rails runner|r|console|c|dbconsole|db": "run_other -*",
    "rails credentials:show|credentials:edit|secret": "secret -*",
    "rails test|generate|g|routes": _PROJECT,
    "rails *": f"{_TASKS} -e=task --environment=task",
    "rspec|rubocop|standardrb|brakeman|srb|steep|cucumber|erb_lint|erblint|reek|jekyll": _PROJECT,
    "gem list|which|contents": "-*",
    "gem build": _PROJECT,
    "gem install|uninstall|update": _INSTALLS,
    "gem push|yank": _RELEASES,
    # .NET
    "dotnet": "--info --list-sdks --list-runtimes",
    "dotnet build|test|run|restore|clean|format|watch|pack|msbuild|list|sln|csharpier": (_PROJECT, _dotnet),
    "dotnet new": "run_project -n= -o=write --name= --output=write <text> <install>",
    "dotnet publish": "run_project:release -*",
    "dotnet add|remove|workload": _INSTALLS,
    "dotnet tool restore|list": "run_project",
    "dotnet tool *": _INSTALLS,
    "dotnet ef migrations": _PROJECT,
    "dotnet ef dbcontext list": _PROJECT,
    "dotnet ef database": "change_remote -*",
    "dotnet build-server shutdown": "",
    "dotnet nuget push|delete": _RELEASES,
    "dotnet user-secrets": "secret -*",
    "dotnet *": ("<rest>", _dotnet_program),
    "msbuild": (_PROJECT, _dotnet),
    # Others
    "php": ("<rest> -l -r= -d=", _php),
    "lua|Rscript|elixir|julia": ("<rest> -e=", _interpreter),
    "artisan tinker|db": "run_other -*",
    "artisan migrate:fresh|migrate:reset|migrate:refresh": "discard -*",
    "artisan *": _TASKS,
    "phpunit|pest": _PROJECT,
    "phpstan|psalm|phpcs|phpcbf|php-cs-fixer|pint|rector|swiftlint|swiftformat|swift-format": _PROJECT,
    "composer install|test|lint|validate|show|dump-autoload": _PROJECT,
    "composer dumpautoload|check|analyse|format|phpstan|cs|why": _PROJECT,
    "composer outdated|audit": "run_project fetch:registry --direct -D",
    "composer run|run-script": _TASKS,
    "composer require|remove|update": _INSTALLS,
    "mix compile|test|format|credo|dialyzer": _PROJECT,
    "mix deps.get|deps.compile|ecto.migrate|phx.server|phx.routes": _PROJECT,
    "mix ecto.create|ecto.gen.migration|phx.digest|deps|xref|docs|"
    "coveralls|precommit|assets.build|help": _PROJECT,
    "swift|stack|cabal|dune build|test|run|format|runtest": _PROJECT,
    "zig build": _TASKS,
    "zig test|fmt|version|ast-check": _PROJECT,
    "xcodebuild": f"{_PROJECT} whole -exportArchive!",
    "dart|flutter analyze|test|format|build|fix|gen-l10n|doctor|devices|clean": _PROJECT,
    "dart run": ("<script>", _only_files),
    "dart|flutter pub run": "<script>",
    "dart|flutter pub get|deps": "run_project",
    "hugo": _TASKS,
    "swift package resolve|describe|clean|show-dependencies": "run_project",
    "xcodegen|tuist generate": _PROJECT,
    "xcbeautify|xcpretty": "-q --quiet",
    "nix build": "run_project -L --no-link",
    "nix flake check|show": "run_project -L",
    "jar": ("<list> -t -v -f --list", _jar),
    "forge build|test|fmt|coverage|snapshot|clean": f"{_PROJECT} --fork-url! --rpc-url! -f! --ffi!",
    "lake|gleam|crystal|dub|nimble|rebar3 build|test|check|compile|format|spec|eunit": _PROJECT,
    "typst compile": "run_project <read> <write> --root=read",
    "pdflatex|xelatex|lualatex|latexmk|bibtex|biber|tectonic": (
        "run_project <code> whole -pdf -xelatex -c -quiet -interaction= -halt-on-error -file-line-error "
        "-synctex= -output-directory=write -outdir=write",
        _only_files,
    ),
    "lefthook run|validate": _PROJECT,
    "gci|golines|nilaway|gocyclo|dupl|gocritic|benchstat|stringer|wire|oapi-codegen|mdbook": _PROJECT,
    "zizmor|ansible-lint|editorconfig-checker|bats|jscpd|cpplint|doxygen": _PROJECT,
}
