"""Reads what an OpenID Connect provider says about a person, in the ways that providers say it."""

from typing import Any

GOOGLE = ("https://accounts.google.com", "accounts.google.com")
GMAIL = ("gmail.com", "googlemail.com")
YES = (True, "true", "True", "1")


class Claims:
    """The claims of the ID token and of the userinfo answer: providers use either place."""

    def __init__(self, extra_data: dict[str, Any]) -> None:
        self.parts: list[dict[str, Any]] = [extra_data.get(part) or {} for part in ("userinfo", "id_token")]

    def values(self, name: str) -> list[str]:
        """Return a claim's values as text. `name` is its own name, or a path such as `realm_access.roles`."""
        found: list[Any] = []
        for part in self.parts:
            value: Any = part
            for step in [name] if name in part else name.split("."):
                value = value.get(step) if isinstance(value, dict) else None
            found += value if isinstance(value, list) else [value]
        return [str(v).lower() if isinstance(v, bool) else str(v) for v in found if isinstance(v, (str, int))]

    def first(self, name: str) -> str:
        return next(iter(self.values(name)), "")

    @property
    def email(self) -> str:
        """The address that the provider vouches for, or nothing.

        Entra ID vouches with `xms_edov`. Google also calls a private account's address at another domain
        verified, though that mailbox may have changed hands; only `hd` shows that the domain runs it.
        """
        for part in self.parts:
            email = str(part.get("email") or "")
            if email and (part.get("email_verified") in YES or part.get("xms_edov") in YES):
                private = self.first("iss") in GOOGLE and not self.first("hd")
                return "" if private and _domain(email) not in GMAIL else email
        return ""

    @property
    def domains(self) -> set[str]:
        """The domain of the verified address, and that of any Google organisation."""
        return {_domain(self.email), *(domain.lower() for domain in self.values("hd"))}


def _domain(email: str) -> str:
    return email.rpartition("@")[2].lower()
