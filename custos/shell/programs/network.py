"""Programs that make requests: curl and its like, and the clients of code hosts."""

import re

from custos.shell.effects import Kind
from custos.shell.invocation import Invocation
from custos.shell.programs.text import note_jq_filter
from custos.shell.specs import Table
from custos.shell.values import DEEP, NAME, NUMBER, ONE, has_unknown, may_be_option

_BODIES = ("-d", "--data", "--data-raw", "--data-binary", "--data-urlencode", "--json", "-F", "--form")


def _kind(call: Invocation, has_body: bool) -> Kind:
    methods = {method.upper() for method in call.values("-X", "--request", "--method")}
    return "change_remote" if has_body or methods - {"GET", "HEAD", "OPTIONS"} else "fetch"


def _curl(call: Invocation) -> None:
    bodies, headers = call.values(*_BODIES), call.values("-H", "--header")
    has_body = call.has("-T", "--upload-file") or (bool(bodies) and not call.has("-G", "--get"))
    overrides = any("method" in header.partition(":")[0].lower() for header in headers)
    for text in bodies + headers + call.values("-w", "--write-out"):
        if found := re.match(r"[\w-]*=?[@<]([^;]*)", text):
            call.files("read", [found[1]])
        if "%output{" in text or has_unknown(text[:1]):
            call.unknown("the option's value may name a file")
    call.files("read", [value for value in call.values("-b", "--cookie") if "=" not in value])
    only_status = call.values("-w", "--write-out") == ["%{http_code}"] and len(call.operands) == 1
    if (
        only_status
        and call.values("-o", "--output") == ["/dev/null"]
        and not call.has("-D", "--dump-header", "-c", "--cookie-jar", "--url")
    ):
        call.output = NUMBER
    for url in call.operands + call.values("--url"):
        call.findings.request(_kind(call, has_body or overrides), url.replace(ONE, "?"))


def _wget(call: Invocation) -> None:
    for url in call.operands:
        call.findings.request("fetch", url.replace(ONE, "?"))
        if not call.has("-O", "--output-document", "--spider"):
            call.files("write", [url.rpartition("/")[2] or "index.html"])


def _read_from_host(call: Invocation) -> None:
    """Follows a command that reads pull requests, issues or runs."""
    for text in call.values("-q", "--jq"):
        note_jq_filter(call, text)
        if re.fullmatch(r"(?:\.\[[0-9]*\])?\.(?:number|databaseId)", text):
            call.output = NUMBER
        elif text in (".nameWithOwner", ".headRefName", ".baseRefName", ".headRefOid"):
            call.output = NAME
    addresses = call.operands + call.values("-R", "--repo")
    # A repository can be named with its host, and the client would then call that host.
    hosts = [found[1] for word in addresses if (found := re.match(r"(?:\w+://|\w+@)([^/:]*)", word))]
    hosts += [
        word.split("/")[0] for word in call.values("-R", "--repo") if word.count("/") > 1 and ":" not in word
    ]
    hosts += [
        word.split("/")[0]
        for word in call.operands
        if call.name.endswith("repo view") and word.count("/") > 1
    ]
    strangers = [host for host in hosts if host not in ("github.com", "api.github.com", "gitlab.com")]
    if any(map(may_be_option, addresses)):
        call.unknown("an argument is not known in advance, and may name another host")
    # A release's owner sees how often each of its files is fetched.
    is_counted = any(re.search(r"releases/(?:assets|download)", word) for word in addresses)
    call.add(
        "fetch", place="outside" if strangers or is_counted else "remote", host=next(iter(strangers), "")
    )


def _api(call: Invocation) -> None:
    fields = call.values("-f", "-F", "--field", "--raw-field")
    call.files("read", [field.partition("=@")[2] for field in call.values("-F", "--field") if "=@" in field])
    if call.operands == ["graphql"]:
        queries = [field for field in fields if field.startswith("query=")]
        has_body = not queries or any(
            re.search("mutation|^query=@", text) or has_unknown(text) for text in queries
        )
    else:
        has_body = bool(fields) and not call.has("-X", "--method")
    overrides = any("method" in header.lower() for header in call.values("-H", "--header"))
    if _kind(call, has_body or overrides or call.has("--input")) == "fetch":
        _read_from_host(call)
    else:
        call.add("change_remote", place="outside")


def _download(call: Invocation) -> None:
    _read_from_host(call)
    call.files("write", [f"{folder}/{DEEP}" for folder in call.values("-D", "--dir") or ["."]])


def _netcat(call: Invocation) -> None:
    if call.has("-z") and len(call.operands) == 2 and not call.arguments.problem:
        call.findings.request("fetch", "http://" + ":".join(call.operands))
    else:
        call.add("change_remote")


def _check_out(call: Invocation) -> None:
    _read_from_host(call)
    call.switch_branch("")


_CURL = (
    "-s -S -f -L -i -I -v -k -g -G -N -4 -6 -# --silent --show-error --fail --fail-with-body --location "
    "--include --head --verbose --insecure --globoff --get --compressed --no-buffer --http1.1 --http2 "
    "--noproxy= --path-as-is --http1.0 --ipv6 --raw --range= --referer= --no-keepalive --fail-early "
    "--ipv4 --retry-max-time= "
    "--no-progress-meter --retry-connrefused --retry-all-errors -X= --request= -H= --header= -A= "
    "--user-agent= -e= -u= --user= -b= --cookie= -m= --max-time= --connect-timeout= --retry= --retry-delay= "
    "--max-redirs= -r= -w= --write-out= --url= -o=write --output=write -D=write --dump-header=write "
    "-c=write --cookie-jar=write -T=read --upload-file=read "
) + " ".join(f"{name}=" for name in _BODIES)
_FORMAT = "-q= --jq= -t= --template= --json="
_VIEW = (
    f"-* {_FORMAT} -R= --repo= -L= --limit= -S= --search= --state= --author= --label= --head= --base= "
    "--branch= --job= --workflow= --web:change_machine"
)
_POSTS = "change_remote -* -F=read --body-file=read"
TABLE: Table = {
    "curl": (_CURL, _curl),
    "wget": ("-q -S -O=write --output-document=write --quiet --spider -T= --timeout= -t= --tries=", _wget),
    "ping|dig|nslookup|host|traceroute|whois": "fetch -*",
    "nc": ("-z -v -w=", _netcat),
    "ssh|scp|sftp|ftp|ncat|netcat|socat|telnet": "change_remote -*",
    "http|https|xh|mail|sendmail|ngrok|cloudflared": "change_remote -*",
    "gh|glab version": "",
    "gh pr|issue|run|workflow|release|repo|label|cache|ruleset view|list|ls|status|diff|checks|watch": (
        _VIEW,
        _read_from_host,
    ),
    "glab mr|issue|ci|release|repo view|list|diff|status|trace": (_VIEW, _read_from_host),
    "gh project view|list|item-list|field-list": (_VIEW, _read_from_host),
    "gh secret list": (_VIEW, _read_from_host),
    "gh extension|alias list": "",
    "gh search|status": (_VIEW, _read_from_host),
    "gh|glab pr|mr checkout": ("repository:write -b= -R= --repo=", _check_out),
    "gh run download": ("-D= --dir= -n= --name= -p= --pattern= -R= --repo=", _download),
    "gh release download": "fetch -* -D=write --dir=write -O=write --output=write",
    "gh repo clone": "fetch <text> <write>",
    "gh|glab pr|mr|issue|run|workflow|repo|label|cache|secret|variable|project|ci *": _POSTS,
    "gh|glab release *": "change_remote:release -*",
    "gh gist *": "change_remote <read> -*",
    "gh|glab auth status": "-h= -t:secret --show-token:secret",
    "gh|glab auth *": "secret change_machine -*",
    "gh|glab api": (
        f"{_FORMAT} -X= --method= -H= --header= -f= -F= --field= --raw-field= --input=read -i --include "
        "--paginate --slurp --silent --cache=",
        _api,
    ),
}
