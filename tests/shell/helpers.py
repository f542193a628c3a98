from functools import cache

from custos.call import Actor, Call
from custos.policy import load_policy
from custos.policy.deciding import decide
from custos.policy.examples import starters

CONTEXT = {
    "workspace": "/home/me/app",
    "cwd": "/home/me/app",
    "home": "/home/me",
    "branch": "work",
    "custos_url": "http://localhost:8700",
}


@cache
def starter():
    return load_policy(starters()["coding-agent"])


def verdict(tool, args, taint="clean", **context):
    return decide(starter(), Call(tool, args, context=CONTEXT | context), actor=Actor("agent"), taint=taint)


def on_line(line, taint="clean", **context):
    return verdict("Bash", {"command": line}, taint, **context)
