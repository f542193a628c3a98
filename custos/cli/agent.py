"""`custos agent`."""

from argparse import ArgumentParser
from typing import Any

from custos.cli.admin import Api, duration, print_table, remark, run_remotely

HELP = "Add agents, manage their keys, and pause them."
AGENT = "agents/<path:name>"


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos agent", description=HELP)
    add_arguments(parser)
    return run_remotely(parser, argv)


def add_arguments(parser: ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser("add", help="add an agent and print its key")
    add.add_argument("name")
    add.add_argument("--policy", required=True, metavar="ID", help="the policy that judges its calls")
    add.add_argument("--owner", metavar="USER", help="default: the user of CUSTOS_TOKEN, or else nobody")
    add.set_defaults(act=_add)

    key = verbs.add_parser("key", help="print a new key")
    key.add_argument("name")
    key.add_argument("--overlap", type=duration, metavar="24h", help="end its other keys after this long")
    key.set_defaults(act=_key)

    revoke = verbs.add_parser("revoke", help="revoke an agent's keys")
    revoke.add_argument("name")
    revoke.add_argument("--key", type=int, metavar="NUMBER", help="only this one (see `agent list`)")
    revoke.set_defaults(act=_revoke)

    for verb, summary in ("pause", "deny new calls and release none"), ("resume", "lift a pause"):
        pause = verbs.add_parser(verb, help=summary)
        which = pause.add_mutually_exclusive_group(required=True)
        which.add_argument("name", nargs="?")
        which.add_argument("--all", action="store_true", help="every agent")
        pause.set_defaults(act=_pause)

    listing = verbs.add_parser("list", help="list the agents")
    listing.add_argument("--json", action="store_true")
    listing.set_defaults(act=_list)


def _add(api: Api, name: str, policy: str, owner: str | None, **_: Any) -> None:
    agent = api("POST", "agents", name=name, policy=policy, **({} if owner is None else {"owner": owner}))
    print(agent["key"])
    if not agent["published"]:
        remark(f"No policy has the id {agent['policy']} yet. Calls are denied until it is published.")


def _key(api: Api, name: str, overlap: int | None, **_: Any) -> None:
    print(api("POST", f"{AGENT}/keys", name, overlap=overlap)["key"])
    if overlap is None:
        remark("Its other keys keep working. To end them, give --overlap or run `agent revoke`.")


def _revoke(api: Api, name: str, key: int | None, **_: Any) -> None:
    count = api("DELETE", f"{AGENT}/keys", name, **({} if key is None else {"number": key}))["revoked"]
    remark(f"Revoked {count} key{'' if count == 1 else 's'} of {name}.")


def _pause(api: Api, verb: str, name: str | None, **_: Any) -> None:
    paused = verb == "pause"
    if name is None:
        api("PUT", "pause", paused=paused)
        remark("All agents are paused." if paused else "The pause on all agents is lifted.")
        return
    agent = api("PATCH", AGENT, name, paused=paused)
    if not paused and agent["state"] == "paused":
        remark(f"{agent['name']} stays paused with all agents, until `custos agent resume --all`.")
    else:
        remark(f"{agent['name']} is {agent['state']}.")


def _list(api: Api, json: bool, **_: Any) -> None:
    columns = "name", "policy", "owner", "keys", "state"
    rows = [{column: agent[column] for column in columns} for agent in api("GET", "agents")["items"]]
    print_table(rows, as_json=json, empty="No agents yet. Add one: custos agent add NAME --policy ID")
