"""A service that wraps the key files, so that they are of no use without it."""

import os
from typing import Protocol

from custos.errors import CustosError

VAULT_KEY = "CUSTOS_VAULT_KEY"


class KeyServiceError(CustosError):
    """The service is set up wrongly, can't be reached, or refuses."""


class KeyService(Protocol):
    """All that Custos asks of a key service. Both methods raise `KeyServiceError`."""

    name: str

    def wrap(self, key: bytes) -> str:
        """Return one line that starts with the service's own word and a colon, such as `vault:`."""

    def unwrap(self, wrapped: str) -> bytes: ...


def configured() -> KeyService | None:
    if key := os.environ.get(VAULT_KEY, "").strip():
        from custos_base.vault import Transit

        return Transit(key)
    return None
