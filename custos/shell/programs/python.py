"""Python, its package managers and its tools."""

import re
import sys

from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import has_marker

_TOOLS = (
    "pytest|py.test|unittest|mypy|dmypy|pyright|basedpyright|ty|pyrefly|ruff|black|isort|flake8|pylint|"
    "pyflakes|pycodestyle|pydocstyle|bandit|vulture|yapf|autopep8|autoflake|codespell|yamllint|lint-imports|"
    "deptry|radon|sphinx-build|py_compile|compileall|doctest|behave|uvicorn|gunicorn|hypercorn|streamlit|"
    "djlint|sqlfluff|build|pyupgrade|mdformat|docformatter|interrogate|xenon|mutmut|nbqa|pytype|pydoclint|"
    "validate-pyproject|check-manifest|cython|pdoc|ptw"
)
# Modules that `python -m` runs as the program of the same name.
_MODULES = frozenset(
    f"{_TOOLS}|pip|uv|venv|coverage|tox|nox|json.tool|twine|flask|alembic|mkdocs|pre_commit|poetry|pipx|"
    "cProfile|pydoc|site|custos|playwright|celery|ansible|jupyter|hatch|pdm|invoke".split("|")
)
_OTHERS_CODE = frozenset({"awscli", "azure", "httpie", "IPython", "fabric", "keyring", "dotenv", "ansible"})


def _python(call: Invocation) -> None:
    operands = call.operands
    if call.has("-m") and operands:
        module, package = operands[0], operands[0].partition(".")[0]
        if module in _MODULES or package == "custos":
            call.run([package if package == "custos" else module.replace("pre_", "pre-"), *operands[1:]])
        elif package in sys.stdlib_module_names or package in _OTHERS_CODE | _MODULES or has_marker(module):
            call.add("run_other", task=module)
        else:
            call.run_script(module.replace(".", "/"), operands[1:])
    elif call.has("-c") or not operands or operands[0] == "-":
        _inline(call, operands[0] if call.has("-c") and operands else call.stdin, operands[1:])
    elif operands[0].endswith("manage.py"):
        call.run_project(at=operands[0])
        call.run(["django-admin", *operands[1:]])
    else:
        call.run_script(operands[0], operands[1:])


def _inline(call: Invocation, source: str, args: list[str]) -> None:
    from custos.shell.programs.python_snippets import snippet_files

    files = None if has_marker(source) else snippet_files(source, args)
    if files is None:
        call.add("run_other", detail="an inline program")
        return
    call.run_project()  # an import looks in the current folder first
    for access, path in files:
        call.files(access, [path])


def _pip_install(call: Invocation) -> None:
    """Installing the project itself, or what its requirements name, adds no dependency."""
    for path in call.values("-r", "--requirement"):
        call.run_project(at=path if "://" not in path else "/")
    for target in call.operands + call.values("-e", "--editable"):
        if target.startswith("."):
            call.run_project(at=re.match(r"[\w./-]*", target)[0])  # type: ignore[index]
        else:
            call.add("install", detail=target)


def _uninstall(call: Invocation) -> None:
    call.add("install", label="gate" if any("custos" in arg.lower() for arg in call.args) else "")


def _in_environment(call: Invocation) -> None:
    """Follows `uv run` and the like, which run a command with the project's packages."""
    call.run_project()
    words = call.operands
    if not words:
        return
    project = call.findings.places.workspace.rpartition("/")[2]
    if call.has("-m", "--module") or words[0].endswith(".py") or words[0] == "-":
        call.run(["python", *["-m"] * call.has("-m", "--module"), *words])
    elif call.name == "hatch run" and ":" in words[0]:  # a script or a command in one of its environments
        call.run_tasks(words[:1])
        call.run([words[0].partition(":")[2], *words[1:]])
        call.inner[-1].may_be_a_script = True
    elif words[0] in ("test", "lint", "fmt", "format", "check", "dev", "typecheck") or (
        words[0] == project and project != "custos"
    ):
        call.run_script(words[0], words[1:])  # a script that the project declares
    elif not (call.name == "uv run" and call.run_installed(".venv/bin", words)):
        call.run(words)


def _fetched_tool(call: Invocation) -> None:
    call.add("run_other", detail="a package is fetched to be run")
    call.run(call.operands)


_PROJECT = "run_project -*"
_PIP_INSTALL = (
    "-r= --requirement= -e= --editable= -q --quiet --no-deps --no-cache-dir --no-build-isolation -v "
    "-U --upgrade --no-input --disable-pip-version-check --dry-run --prefer-binary"
)
_SYNC = (
    "-q --quiet --frozen --locked --offline --all-extras --all-groups --all-packages --dev --no-dev "
    "--no-install-project --no-editable --no-group= --no-extra= --refresh --no-sources --color= "
    "--compile-bytecode "
    "--no-cache --no-progress --no-default-groups --only-group= "
    "--isolated --extra= --group= --package= -p= --python= --directory=folder --project=folder"
)
TABLE: Table = {
    "python|pypy|py": ("<rest> -u -B -O -E -I -s -S -q -b -m -c -W= -X=", _python),
    _TOOLS: f"{_PROJECT} -k= -m= --pastebin!",
    "json.tool": "<read> <write> --indent= --sort-keys --no-ensure-ascii --compact --json-lines",
    "venv|virtualenv": "<write> -p= --python= --system-site-packages --without-pip --prompt= -q",
    "coverage run": ("<rest> -m -a -p --branch --source= --include= --omit=", _python),
    "coverage *": _PROJECT,
    "cProfile": ("<rest> -m -s= -o=write", _python),
    "pydoc": "run_project",
    "site": "--user-site --user-base",
    "tox": f"{_PROJECT} <task> -e=task -x! --override!",
    "nox": f"{_PROJECT} <task> -s=task --session=task",
    "invoke|inv|poe|mkdocs|flask|fastapi|dbt|maturin": "<task> -*",
    "alembic downgrade": "discard -*",
    "alembic *": "<task> -*",
    "django-admin shell|shell_plus|dbshell": "run_other -*",
    "django-admin flush|reset_db|sqlflush": "discard -*",
    "django-admin *": "<task> -*",
    "pre-commit|prek run|validate-config": _PROJECT,
    "pip|pipx": "-q --disable-pip-version-check",
    "pipx list": "--short",
    "pip list|show|freeze|check": "-v -f --files --format= -e --editable --not-required --local --user "
    "--outdated:fetch:registry",
    "pip index versions": "fetch:registry",
    "pip install": (_PIP_INSTALL, _pip_install),
    "pip|pipx uninstall": ("-*", _uninstall),
    "pipx install|upgrade|inject": ("-*", _uninstall),
    "uv": "-q --quiet --offline --directory=folder --project=folder",
    "uv run": (
        f"<rest> {_SYNC} -m --module --no-sync --active --script --no-project --with=install --env-file=read",
        _in_environment,
    ),
    "uv sync|lock|build|export|venv": f"run_project <write> {_SYNC} --check --out-dir=write -o=write "
    "--upgrade:install --upgrade-package=install --reinstall-package= --inexact --reinstall --wheel --sdist "
    "--seed",
    "uv tree|version": "--depth= --package= --frozen --short",
    "uv python list|find|dir": "-*",
    "uv tool list|dir": "",
    "uv cache dir": "",
    "pip cache dir|info": "",
    "poetry": "-q -n --no-interaction --no-ansi -C=folder --directory=folder",
    "poetry version": "<unknown> -s --short",
    "uv pip list|show|freeze|check|tree": "-*",
    "uv pip install|sync": (_PIP_INSTALL, _pip_install),
    "uv pip|tool uninstall|upgrade": ("-*", _uninstall),
    "uv tool install": ("-*", _uninstall),
    "uv|poetry|pdm|rye|pixi add|remove|update": ("-*", _uninstall),
    "uvx": ("<rest> -q --from= --with=", _fetched_tool),
    "pipx run": ("<rest>", _fetched_tool),
    "poetry|pdm|pipenv|hatch|rye|pixi run": ("<rest>", _in_environment),
    "poetry|pdm|rye|pixi install|sync|lock|build|check": f"{_PROJECT} <text>",
    "poetry|pdm show|list": "-*",
    "poetry env info|list": "-*",
    "pipenv install|sync": "run_project <install> -d --dev --deploy",
    "hatch test|fmt|build": _PROJECT,
    "conda|mamba|micromamba list|info": "-*",
    "conda|mamba|micromamba env list": "",
    "conda|mamba|micromamba activate|deactivate": "",
    "jupyter nbconvert": f"{_PROJECT} <read> --to=",
    "conda|mamba|micromamba install|create|remove|update": "install -*",
    "conda|mamba|micromamba run": ("<rest> -n= --name= --no-capture-output", _in_environment),
    "uv|poetry|pdm|hatch|flit|rye publish": "change_remote:release -*",
    "ipython|keyring|s3cmd|pgcli|mycli|modal|hf|huggingface-cli": "unknown -*",
    "twine check": "<read> --strict",
    "twine upload": "change_remote:release -*",
}
