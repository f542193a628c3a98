"""What is checked before a version becomes current."""

from unicodedata import category

from django.dispatch import Signal

from custos.errors import InvalidInput
from custos.policy import Policy, lint, run_tests
from custos.text import one_line
from policies.models import MAX_NAME, MAX_NOTE

#: Sent with `policy=`. Each receiver returns a list of warnings for the admin.
publish_warnings = Signal()


def installation_warnings(policy: Policy) -> list[str]:
    """What other apps have to say, such as a quorum that no group can reach."""
    return [warning for _, found in publish_warnings.send(None, policy=policy) for warning in found or ()]


def warnings(policy: Policy) -> list[str]:
    return [*map(str, lint(policy))] + installation_warnings(policy)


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
