"""Containers, clusters, clouds and databases."""

import re

from custos.shell import environment
from custos.shell.invocation import Invocation
from custos.shell.specs import Table
from custos.shell.values import has_marker, has_unknown

_REVEALS = re.compile(
    r"secret|token|password|credential|\bkeys?\b|-keys?\b|decrypt|get-parameter|appsettings", re.I
)
_READING_VERB = re.compile(r"(?:describe|list|get|show|ls|status|logs?|tail|read|whoami|info)(?:-.*)?")
_CHANGING_VERB = re.compile(
    r"(?:create|delete|remove|rm|update|set|add|put|deploy|destroy|start|stop|restart|reset|run|ssh|cp|mv|sync)(?:-.*)?"
)
_QUERY = re.compile(
    r"\s*(?:(?:select|with|explain|show|describe|pragma \w*(?:info|list))\b|\\d\w*\+?[ \w.]*$|\\l$)", re.I
)
_CHANGES_DATA = re.compile(
    r"\b(?:insert|update|delete|drop|alter|create|truncate|grant|copy|into|attach|call|replace|merge|set|vacuum)\b"
    r"|[\n;]\s*[.\\]|.\\|`",
    re.I,
)
_PURE_FUNCTION = re.compile(
    r"count|sum|min|max|avg|length|substr|substring|lower|upper|coalesce|round|cast|date|datetime|now|json_extract"
    r"|group_concat|json_array_length|json_each|json_type|typeof|strftime|ifnull|nullif|abs|trim|instr|hex|distinct"
    r"|row_number|in|as|and|or|not|on|from|join|where|exists|select|over|table_info|index_list|foreign_key_list",
    re.I,
)


def _only_reads(sql: str) -> bool:
    if re.fullmatch(r"\.(?:tables|schema|indexes)[ \w]*", sql):
        return True
    functions = re.findall(r"\b(\w+)[\s\"]*\(", sql)
    if has_marker(sql) or _CHANGES_DATA.search(sql) or "/*" in sql or "--" in sql:
        return False
    statements = [statement for statement in sql.split(";") if statement.strip()]
    return all(map(_QUERY.match, statements)) and all(map(_PURE_FUNCTION.fullmatch, functions))


def _sqlite(call: Invocation) -> None:
    database, *statements = call.operands or [":memory:"]
    call.files("read", [database.removeprefix("file:")])
    if not all(map(_only_reads, statements or [call.stdin])):
        call.add("run_other", detail="the SQL may change data or run commands")


def _database_client(call: Invocation) -> None:
    statements = call.values("-c", "--command", "-e", "--execute")
    reads = bool(statements) and all(map(_only_reads, statements))
    call.add("fetch" if reads else "change_remote", place="outside")


def _cloud(call: Invocation) -> None:
    verbs = call.operands[1:2] if call.name == "aws" else call.operands[:4]
    reads = any(map(_READING_VERB.fullmatch, verbs)) and not any(map(_CHANGING_VERB.fullmatch, verbs))
    call.add("fetch" if reads and not any(map(has_unknown, call.args)) else "change_remote", place="outside")
    _note_secrets(call)
    call.pass_to_project(call.args)


def _note_secrets(call: Invocation) -> None:
    if _REVEALS.search(" ".join(call.args)):
        call.add("read", label="secret", detail=f"what `{call.name}` prints")


def _run_container(call: Invocation) -> None:
    call.add("run_other", detail="a container")
    if any(
        re.match(r"-v|--(?:volume|mount|privileged|pid|device|cap-add|net\w*=host)", arg) for arg in call.args
    ):
        call.add("change_machine", detail="the container gets the machine's files or rights")


def _in_service(call: Invocation) -> None:
    """Checks a command in one of the project's own containers, which is judged as if it ran here."""
    for setting in call.values("-e"):
        name, _, value = setting.partition("=")
        environment.note_assignment(call.findings, call.cwd, name, value)
        environment.note_passed(call.findings, name, value)


def _compose_config(call: Invocation) -> None:
    if not call.arguments.options or call.arguments.problem:  # each option that is known prints only names
        call.add("read", label="secret", detail=f"what `{call.name}` prints")


def _inspect(call: Invocation) -> None:
    formats = call.values("-f", "--format")
    field = r"State\.(?:Status|Running|ExitCode|Health\.Status)|Size|Id|Name|Created"
    plain = rf"(?:\{{\{{ *(?:json )?\.(?:{field}) *\}}\}}|[\w :=])+"
    if call.arguments.problem or not formats or not all(re.fullmatch(plain, text) for text in formats):
        call.add("read", label="secret", detail=f"what `{call.name}` prints")


def _build_image(call: Invocation) -> None:
    for context in call.operands:
        call.run_project(at="/" if ":" in context or context == "-" else context)


_FETCHES, _CHANGES = "fetch -*", "change_remote -*"
_COMPOSE = "-f=code --file=code -p= --project-name= --profile= --env-file=read"
_BUILD = (
    "-t= --tag= -f=code --file=code --target= --platform= --build-arg= --progress= --no-cache --pull "
    "--load -q --quiet --rm --force-rm --label="
)
_CLUSTER = "-n= --namespace= --context= --kube-context="
_COMPOSE_COMMANDS: Table = {
    "ps|logs|ls|images|top|port|version": "-*",
    "build|up|start|stop|restart|pull": "run_project -* --push:change_remote -V:discard",
    "down": "run_project --remove-orphans -t= --timeout= -v:discard --volumes:discard",
    "config": ("-q --quiet --services --volumes --images --profiles", _compose_config),
    "run|exec": (
        "run_project <text> <command> -T -i -t -d --rm --no-deps --build -u= -e= --user= --no-TTY "
        "--service-ports",
        _in_service,
    ),
}
TABLE: Table = {
    "docker|podman ps|images|logs|top|port|stats|info|version|history": "-*",
    "docker|podman container|image|volume|network|context|system ls|list|df": "-*",
    "docker|podman container|image|volume|network|system|builder rm|prune": "discard change_machine -*",
    "docker|podman inspect": ("-f= --format=", _inspect),
    "docker|podman container|image inspect": ("-f= --format=", _inspect),
    "docker|podman network inspect": "-f= --format=",
    "docker|podman build": (_BUILD, _build_image),
    "docker buildx build": (_BUILD, _build_image),
    "docker|podman run|create|exec": ("-*", _run_container),
    "docker|podman start|stop|restart|kill|rm|rmi|tag|cp|login": "change_machine -*",
    "docker|podman pull": _FETCHES,
    "docker buildx ls|version": "",
    "docker|podman push": "change_remote:release -*",
    "docker|podman compose": _COMPOSE,
    "docker-compose": _COMPOSE,
    **{
        f"{compose} {verbs}": spec
        for compose in ("docker|podman compose", "docker-compose")
        for verbs, spec in _COMPOSE_COMMANDS.items()
    },
    "kubectl|oc|helm": _CLUSTER,
    "kubectl|oc get|describe|logs|top|explain|events|version|api-resources|cluster-info|diff|wait": (
        f"{_FETCHES} --kubeconfig! --server! -s!",
        _note_secrets,
    ),
    "kubectl|oc config current-context|get-contexts": "",
    "kubectl|oc config view": "secret -*",
    "kubectl|oc config *": "change_machine -*",
    "kubectl|oc rollout status|history": _FETCHES,
    "kubectl|oc rollout *": _CHANGES,
    "kubectl|oc|helm *": _CHANGES,
    "helm list|ls|status|history|search|show": _FETCHES,
    "helm|terraform|tofu version": "",
    "helm get": "fetch secret -*",
    "helm lint|template": "run_project -* --post-renderer!",
    "kustomize build": "run_project",
    "helm dependency list": "<list>",
    "terraform|tofu|terragrunt": "whole -chdir=folder",
    "terraform|tofu|terragrunt fmt|validate": "run_project -*",
    "terraform|tofu|terragrunt init|plan|providers": "run_project fetch -*",
    "terraform|tofu|terragrunt show|output|console": "fetch secret -*",
    "terraform|tofu|terragrunt state|workspace list": _FETCHES,
    "terraform|tofu|terragrunt state|workspace *": "change_remote secret -*",
    "terraform|tofu|terragrunt *": _CHANGES,
    "aws": ("-* --profile= --region= --output= --query= --endpoint-url!", _cloud),
    "gcloud|az|gsutil|doctl|flyctl|fly|heroku|vercel|netlify|wrangler|firebase|supabase|railway": (
        "-*",
        _cloud,
    ),
    "pulumi|cdk|sam|serverless|sls|ansible|ansible-playbook|kamal|cap|fab|rclone|argocd|flux|vault": _CHANGES,
    "sqlite3": (
        "whole -header -column -json -csv -line -table -box -readonly -separator= -noheader -markdown "
        "-list -batch",
        _sqlite,
    ),
    "psql|mysql|mariadb": (
        "-* -c= --command= -e= --execute= -f! --file! -o=write --output=write -L! --pager! --init-command! "
        "--tee!",
        _database_client,
    ),
    "pg_isready": "-*",
    "pg_dump|mysqldump|mongodump": "fetch -* -f=write --file=write",
    "redis-cli": "-h=fetch -p= -n=",
    "redis-cli ping|PING": "fetch:loopback",
    "redis-cli get|GET|keys|KEYS|info|INFO|ttl|TTL|hgetall|HGETALL|scan|SCAN": _FETCHES,
    "redis-cli *": _CHANGES,
    "mongosh|mongo|dropdb|createdb|pg_restore": _CHANGES,
}
