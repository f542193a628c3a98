from datetime import timedelta
from typing import Any

from django.core.management import CommandParser
from django.db.models import Prefetch

from accounts import actions
from accounts.lookups import agent_named, all_paused, published_policies, user_named
from accounts.management.verbs import VerbCommand, duration
from accounts.models import Agent, AgentKey
from custos.errors import NotFound
from custos.evidence.records import COMMAND_LINE


class Command(VerbCommand):
    help = "Add agents, manage their keys, and pause them."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="add an agent and print its key")
        add.add_argument("name")
        add.add_argument("--policy", required=True, metavar="ID", help="the policy that judges its calls")
        add.add_argument("--owner", metavar="USER", help="whom `approval.not_owner` keeps from approving")

        key = verbs.add_parser("key", help="print a new key")
        key.add_argument("name")
        key.add_argument("--overlap", type=duration, metavar="24h", help="end its other keys after this long")

        revoke = verbs.add_parser("revoke", help="revoke an agent's keys")
        revoke.add_argument("name")
        revoke.add_argument("--key", type=int, metavar="NUMBER", help="only this one (see `agent list`)")

        for verb, summary in ("pause", "deny new calls and release none"), ("resume", "lift a pause"):
            which = verbs.add_parser(verb, help=summary).add_mutually_exclusive_group(required=True)
            which.add_argument("name", nargs="?")
            which.add_argument("--all", action="store_true", help="every agent")

        verbs.add_parser("list", help="list the agents").add_argument("--json", action="store_true")

    def do_add(self, name: str, policy: str, owner: str | None, **_: Any) -> None:
        person = None if owner is None else user_named(owner)
        agent, key = actions.add_agent(name, policy=policy, owner=person, by=COMMAND_LINE)
        self.stdout.write(key)
        if agent.policy not in published_policies():
            self.remark(f"No policy has the id {agent.policy} yet. Calls are denied until it is published.")

    def do_key(self, name: str, overlap: timedelta | None, **_: Any) -> None:
        self.stdout.write(actions.issue_agent_key(agent_named(name), overlap=overlap, by=COMMAND_LINE))
        if overlap is None:
            self.remark("Its other keys keep working. To end them, give --overlap or run `agent revoke`.")

    def do_revoke(self, name: str, key: int | None, **_: Any) -> None:
        agent = agent_named(name)
        if key is not None and key not in agent.keys.values_list("pk", flat=True):
            raise NotFound(f"{agent} has no key number {key}.")
        count = actions.revoke_agent_keys(agent, only=key, by=COMMAND_LINE)
        self.remark(f"Revoked {count} key{'' if count == 1 else 's'} of {agent}.")

    def do_pause(self, name: str | None, **_: Any) -> None:
        self._pause(name, True)

    def do_resume(self, name: str | None, **_: Any) -> None:
        self._pause(name, False)

    def do_list(self, json: bool, **_: Any) -> None:
        everyone = all_paused()
        keys = Prefetch("keys", AgentKey.objects.live().order_by("pk"))
        rows = [
            {
                "name": agent.name,
                "policy": agent.policy,
                "owner": agent.owner and agent.owner.username,
                "keys": [key.pk for key in agent.keys.all()],
                "state": "paused" if everyone or agent.paused else "active",
            }
            for agent in Agent.objects.order_by("name").select_related("owner").prefetch_related(keys)
        ]
        self.table(rows, as_json=json, empty="No agents yet. Add one: custos agent add NAME --policy ID")

    def _pause(self, name: str | None, paused: bool) -> None:
        if name is None:
            actions.pause_all(paused, by=COMMAND_LINE)
            self.remark("All agents are paused." if paused else "The pause on all agents is lifted.")
            return
        agent = agent_named(name)
        actions.pause_agent(agent, paused, by=COMMAND_LINE)
        if not paused and all_paused():
            self.remark(f"{agent} stays paused with all agents, until `custos agent resume --all`.")
        else:
            self.remark(f"{agent} is {'paused' if paused else 'active'}.")
