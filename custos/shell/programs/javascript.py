"""JavaScript's runtimes, package managers and tools."""

import re

from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import has_marker, tool_globs, word_set

_TOOLS = (
    "tsc|tsgo|vue-tsc|svelte-check|eslint|prettier|biome|oxlint|oxfmt|stylelint|markdownlint|"
    "markdownlint-cli2|knip|jest|vitest|mocha|ava|tap|karma|webpack|rollup|esbuild|tsup|tsdown|swc|babel|"
    "parcel|tailwindcss|postcss|sass|typedoc|madge|depcheck|cspell|commitlint|lint-staged|publint|"
    "graphql-codegen|dprint|ultracite|rolldown|rspack|unbuild|tsc-alias|tsd|attw|ts-prune|syncpack|size-limit|"
    "openapi-typescript|api-extractor|html-validate|jasmine|xo|standard|tslint|ts-jest|lit-analyzer|type-coverage|solhint"
)
_WITH_TASKS = (
    "vitepress|docusaurus|react-scripts|react-router|electron-vite|"
    "vite|next|nuxt|nuxi|astro|ng|nest|remix|svelte-kit|turbo|nx|lerna|gulp|grunt|storybook|cypress|expo"
)
# `npx NAME` fetches the package of that name unless the project has it. Projects have these.
_USUALLY_INSTALLED = frozenset(
    f"{_TOOLS}|{_WITH_TASKS}|tsx|ts-node|playwright|changeset|prisma|drizzle-kit|cross-env|pyright|c8|nyc".split(
        "|"
    )
)
# `yarn NAME` runs a dependency's program if no script has the name.
_NO_SCRIPTS = word_set(
    "vercel netlify wrangler firebase serverless sls cdk sst supabase heroku eas np semantic-release "
    "gh-pages rimraf shx del trash node bash sh zx concurrently nodemon dotenv env exec dlx x create init "
    "config set login logout adduser token owner access dist-tag deprecate link unlink global plugin patch "
    "self-update setup store cache pm npm version tag team "
    "true false"  # pnpm takes these for the value of the option before them
)


_USUAL_SCRIPTS = word_set("test fmt build watch coverage sync size script type diff")


def _node(call: Invocation) -> None:
    operands = call.operands[call.operands[:1] == ["watch"] :]
    for module in call.values("-r", "--require", "--import", "--loader"):
        if ":" in module:
            call.add("run_other", detail="an inline or fetched module")
        elif module.startswith((".", "/")):
            call.run_script(module, [])
    if call.has("-e", "-p", "--eval", "--print") or not (operands or call.has("--test", "--run")):
        _inline(call, call.values("-e", "-p", "--eval", "--print"))
    elif call.has("--test", "--run"):
        call.run_project()
        call.pass_to_project(operands)
    elif ":" in operands[0]:
        call.add("run_other", detail="a program is fetched to be run")
    else:
        call.run_script(operands[0], operands[1:])


def _inline(call: Invocation, sources: list[str]) -> None:
    from custos.shell.programs.javascript_snippets import snippet_files

    is_plain = len(sources) == 1 and not has_marker(sources[0]) and not call.operands
    files = snippet_files(sources[0]) if is_plain else None
    if files is None:
        call.add("run_other", detail="an inline program")
        return
    call.run_project()
    call.files("read", files)


def _ask_registry(call: Invocation) -> None:
    # A package can also be named by a URL or a repository, and is then fetched from there.
    is_plain = all(re.fullmatch(r"(?:@[\w.-]+/)?[\w.-]+(?:@[\w.^~-]+)?", word) for word in call.operands)
    call.add("fetch", place="registry" if is_plain else "outside")


def _run_package(call: Invocation) -> None:
    name = call.operands[0].removeprefix("@biomejs/") if call.operands else ""
    is_local = call.name in ("pnpm exec", "yarn exec") or call.has("--no-install", "--no")
    if name and name not in _USUALLY_INSTALLED and call.run_installed("node_modules/.bin", call.operands):
        return
    if name not in _USUALLY_INSTALLED and not is_local:
        call.add("run_other", task=name, detail="a package may be fetched to be run")
    call.run_project()
    call.run([name, *call.operands[1:]] if name else [])


def _run_script(call: Invocation) -> None:
    """Follows `npm run NAME`, and `yarn NAME`, which may also be a file or a dependency's program."""
    name, *args = call.operands or [""]
    may_be_program = bool(name) and not call.name.startswith("npm")
    if may_be_program and re.search(r"^[./-]|\.[cm]?[jt]sx?$|\.sh$", name):
        call.run_script(name, args)
    elif may_be_program and name in _USUALLY_INSTALLED:
        call.run(call.operands)
    elif may_be_program and name in _NO_SCRIPTS and (args or name not in ("setup", "init", "version")):
        call.unknown("it may be the package manager's own command, or a dependency's program")
    else:
        call.run_tasks(
            [name, *[arg for arg in args if re.fullmatch(r"[a-z:-]+", arg)][:2]][: 1 + 2 * may_be_program]
        )
        call.pass_to_project(args)
        if may_be_program and name not in _USUAL_SCRIPTS:  # pnpm and bun fall back on any program
            call.run(call.operands)
            call.inner[-1].may_be_a_script = True
        if any(
            re.match(r"--(?:script-shell|node-options|shell|prefix|userconfig|prod)", arg) for arg in args
        ):
            call.unknown("the option changes what runs, or where")


def _rimraf(call: Invocation) -> None:
    call.files("delete", [glob for word in call.operands for glob in tool_globs(word)], whole_folder=True)


def _print_setting(call: Invocation) -> None:
    if call.operands not in (["registry"], ["prefix"], ["cache"], ["store-dir"]):
        call.add("read", label="secret", detail="the package manager's settings")


def _in_workspace(call: Invocation) -> None:
    call.run(["yarn", *call.operands[1:]])


_PROJECT = "run_project -*"
_WHERE = (
    "-s --silent -r --recursive --if-present --parallel --stream --workspaces -ws --workspace= --filter= -F= "
    "--prefix=folder -C=folder --dir=folder --cwd=folder --bun --watch --hot --env-file=read "
    "--no-color --reporter= --loglevel= --workspace-concurrency= --aggregate-output --no-bail --sequential "
    "--workspace-root --include-workspace-root --no-progress --verbose --quiet"
)
_INSTALL = (
    f"run_project <install> {_WHERE} --frozen-lockfile --no-frozen-lockfile --immutable --ignore-scripts "
    "--offline --prefer-offline --no-audit --no-fund --legacy-peer-deps --package-lock-only --lockfile-only "
    "--no-progress --check-files --no-optional --non-interactive --pure-lockfile "
    "--progress --no-package-lock --shamefully-hoist --no-color --ignore-engines --audit --fund --prod "
    "--strict-peer-dependencies --no-strict-peer-dependencies --fix-lockfile --network-timeout= "
    "--production --no-save --inline-builds --reporter= --quiet --verbose --dry-run "
    "--omit= --include= --loglevel= --force -D --save-dev -E --save-exact -g:change_machine "
    "--global:change_machine"
)
_NODE = (
    "--experimental-transform-types --experimental-test-coverage --no-deprecation --input-type= --test-only "
    "<rest> --trace-deprecation --expose-gc --test-concurrency= --test-timeout= --conditions= "
    "-e= -p= --eval= --print= -r= --require= --import= --loader= -c --check --test --run=task --watch "
    "--env-file=read --no-warnings --enable-source-maps --experimental-strip-types --experimental-vm-modules "
    "--experimental-specifier-resolution= --experimental-json-modules --experimental-sqlite --stack-size "
    "--experimental-test-module-mocks --test-force-exit --test-skip-pattern= --unhandled-rejections= "
    "--esm -T "
    "--trace-uncaught --disable-warning= --openssl-legacy-provider --no-cache -P=read --project=read "
    "--max-old-space-size --test-name-pattern= --test-reporter= --trace-warnings --tsconfig= --transpile-only"
)
TABLE: Table = {
    "node|tsx|ts-node": (_NODE, _node),
    _TOOLS: _PROJECT,
    _WITH_TASKS: "<task> -* -t=task --target=task --targets=task --filter= --mode=",
    "lerna|nx|turbo exec": "run_other -*",
    "lerna|nx|turbo *": "<task> -* -t=task --target=task --targets=task --filter=",
    "lerna|nx|turbo": "",
    "cross-env": ("<rest>", lambda call: call.run(["env", *call.operands])),
    "playwright test|show-report": _PROJECT,
    "c8|nyc": "run_project <command> -r= --reporter= --all --check-coverage",
    "pnpm store path|status": "",
    "bun pm pack": "run_project --dry-run",
    "rimraf": ("", _rimraf),
    # A project may have these, but they run what their arguments say, print secrets or publish.
    "shx|del|concurrently|nodemon|dotenv|dotenvx|env-cmd|zx|npm-run-all|run-s|run-p|sst|eas": "unknown -*",
    "gh-pages|semantic-release|np|release-it|surge": "change_remote:release -*",
    "playwright install": "install -*",
    "prisma generate|validate|format|version": _PROJECT,
    "prisma migrate dev|status|diff": _PROJECT,
    "prisma migrate|db *": "change_remote -*",
    "drizzle-kit generate|check": _PROJECT,
    "npx|bunx|pnpx": ("<rest> -y --yes --no --no-install --bun -q --quiet", _run_package),
    "npm": f"{_WHERE} -w=",
    "pnpm": f"{_WHERE} -w",
    "yarn": f"run_project {_WHERE} --frozen-lockfile --immutable",
    "bun": f"{_WHERE} -e=run_other --eval=run_other -p=run_other",
    "npm|pnpm|yarn exec": (f"<rest> {_WHERE} --no", _run_package),
    "corepack npm|pnpm|yarn": ("<rest> -* whole", lambda call: call.run(call.words[1:])),
    "bun x": ("<rest> --bun", _run_package),
    "pnpm|yarn dlx": "run_other -*",
    "npm|pnpm|yarn|bun run|run-script": (f"<rest> {_WHERE} -w=", _run_script),
    "pnpm|yarn|bun *": ("<rest>", _run_script),
    "yarn workspace": ("<rest>", _in_workspace),
    "yarn workspaces list|info": "-*",
    "yarn workspaces *": "unknown -*",
    "npm|pnpm|yarn|bun test|t|start|pack|rebuild|dedupe|prune": f"{_PROJECT} --script-shell! --node-options! "
    "--prefix=folder --cwd=folder --dir=folder",
    "npm|pnpm|yarn|bun install|i|ci": _INSTALL,
    "npm|pnpm|yarn|bun add|remove|rm|uninstall|update|up|upgrade": "install -*",
    "npm|pnpm|yarn|bun ls|list|why|explain|root|bin|prefix": "-*",
    "bun pm ls|bin": "-*",
    "npm pkg get": "-*",
    "npm version": "<unknown> --json",
    "npm init": "repository:write <run_other> -y --yes",
    "npm cache verify|ls": "",
    "hardhat compile|test|coverage|clean": f"{_PROJECT} --network!",
    "tauri build|dev|info": _PROJECT,
    "npm|pnpm|yarn config get": ("", _print_setting),
    "changeset status": _PROJECT,
    "changeset publish": "change_remote:release -*",
    "npm|pnpm|yarn|bun view|info|show|outdated|search": (
        "--json --long -r --depth= --all --recursive --parseable",
        _ask_registry,
    ),
    "npm|pnpm|yarn|bun audit": "fetch:registry <install> --json --audit-level= --omit= --production --prod",
    "npm|pnpm|yarn|bun publish|unpublish": "change_remote:release -*",
    "deno test|lint|fmt|check|bench": _PROJECT,
    "deno task": "<task> -*",
    "deno run": (
        "<rest> -A --config=read --allow-all --allow-read --allow-write --allow-net --allow-env --watch",
        _node,
    ),
}
