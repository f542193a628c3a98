"""What is checked before a version becomes current."""

from collections.abc import Callable, Collection
from contextlib import suppress
from operator import call
from typing import Any
from unicodedata import category

from django.db.models import F
from django.dispatch import Signal

from accounts.models import Agent
from custos.errors import InvalidInput
from custos.policy import Policy, PolicyError, run_tests
from custos.policy.linting import references_warning
from custos.text import one_line
from custos.tools.known import KnownTool
from policies import store
from policies.importers import ImportGraph
from policies.models import MAX_NAME, MAX_NOTE, PolicyVersion

MOST_AGENTS_NAMED = 5

#: Calls a function that reads something of the whole installation, or returns what it gave before.
Reader = Callable[[Callable[[], Any]], Any]

#: Sent with `policy=` and a `Reader` as `read=`. Each receiver returns a list of warnings for the admin.
publish_warnings = Signal()
#: Sent with `name=`, a policy's id. Each receiver returns the `KnownTool`s that the policy may be for.
tools_wanted = Signal()


def known_tools(name: str) -> list[KnownTool]:
    """Return the MCP tools that a policy's agents have, so that a form can offer real names."""
    answers: list[tuple[Any, Any]] = tools_wanted.send(None, name=name)
    return [tool for _, tools in answers for tool in tools or ()]


def installation_warnings(policy: Policy, read: Reader = call) -> list[str]:
    """Return what is amiss with the policy on this installation, such as a quorum that nobody can reach.

    To check many policies, pass `functools.cache(operator.call)` as `read`. What concerns them all is
    then read once.
    """
    found = [
        warning for _, said in publish_warnings.send(None, policy=policy, read=read) for warning in said or ()
    ]
    if _bars_the_owner(policy):
        ownerless = Agent.objects.filter(policy=policy.id, owner=None).order_by("name")
        if count := ownerless.count():
            names = ", ".join(ownerless.values_list("name", flat=True)[:MOST_AGENTS_NAMED])
            more = f" and {count - MOST_AGENTS_NAMED} more" if count > MOST_AGENTS_NAMED else ""
            found.append(f"`not_owner` does nothing for an agent that has no owner: {names}{more}")
    if store.current_hash(policy.id) == policy.hash:
        found += [f"it {_outdated(name)}" for name in read(ImportGraph).outdated.get(policy.id, ())]
    return found


def agent_warnings(agent: Agent) -> list[str]:
    """Return sentences on where an agent's policy does less for it than an admin would think."""
    found = [f"Its policy {_outdated(name)}." for name in ImportGraph().outdated.get(agent.policy, ())]
    with suppress(PolicyError):
        if agent.owner_id is None and (policy := store.current(agent.policy)) and _bars_the_owner(policy):
            found.append("It has no owner, so not_owner in its policy keeps nobody from approving its calls.")
    return found


def _outdated(imported: str) -> str:
    return f"imports an older version of {imported} than the one in force, until it is published again"


def _bars_the_owner(policy: Policy) -> bool:
    return policy.approval.not_owner or any(
        rule.approval and rule.approval.not_owner for rule in policy.rules
    )


def importer_problems(rebuilt: Policy | PolicyError) -> list[str]:
    """Return why an importer could not be published with a new version of what it imports."""
    if isinstance(rebuilt, PolicyError):
        return [f"{problem.message} ({problem.hint})" for problem in rebuilt.problems]
    return [f"its test “{test.name}” fails: {test.message}" for test in run_tests(rebuilt) if not test.passed]


def changes_of_meaning(names: Collection[str]) -> dict[str, str]:
    """Return a warning for each of these policies whose text would read as a reference if published again."""
    found = {}
    in_force = PolicyVersion.objects.filter(policy__name__in=names, hash=F("policy__current_hash"))
    for version in in_force.select_related("policy"):
        # Looking at the text first saves compiling most policies. An escape may spell `$` too.
        if any(b"$" in data or b"\\" in data for _, data in version.sources):
            with suppress(PolicyError):
                if warning := references_warning(store.by_hash(version.hash)):
                    found[version.policy.name] = warning
    return found


def require_passing_tests(policy: Policy) -> None:
    if failed := [test for test in run_tests(policy) if not test.passed]:
        lines = [one_line(f"  line {test.line}: {test.name}: {test.message}") for test in failed]
        raise InvalidInput("\n".join(["the policy's tests fail", *lines]), code="tests_fail")


def require_usable_name(name: str) -> None:
    """A policy's id is part of its page's address, and is typed on command lines."""
    if not 0 < len(name) <= MAX_NAME or not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
        raise InvalidInput(
            f"a policy's id needs 1 to {MAX_NAME} printable characters, and can't be a path such as '../x'"
        )


def require_usable_note(note: str) -> None:
    if len(note) > MAX_NOTE or any(category(character) in ("Cc", "Cs") for character in note):
        raise InvalidInput(f"a note is one line of at most {MAX_NOTE} characters")
