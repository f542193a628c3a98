"""The keys that `custos login` and `custos install` keep, and the choice of a client's key."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from custos.errors import InvalidInput
from custos.home import client_home

LOGIN_FILE = "login.json"
#: Where `custos install` keeps the agent's key, for hosts that pass their hooks no CUSTOS_KEY.
KEY_FILE = "agent.key"


class Login(msgspec.Struct):
    url: str
    key: str

    def is_for(self, url: str | None) -> bool:
        """Say whether the key may be used where CUSTOS_URL is `url`. Unset, it means this key's server."""
        return not url or url.strip().rstrip("/") == self.url


def stored_login(home: Path) -> Login | None:
    try:
        return msgspec.json.decode((home / LOGIN_FILE).read_bytes(), type=Login)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise InvalidInput(f"{home / LOGIN_FILE} is damaged: delete it, and run `custos login`") from None


def server_and_key(env: Mapping[str, str], installed_in: Path | None = None) -> tuple[str | None, str]:
    """Return the server's address, if one is named, and the key for it.

    CUSTOS_KEY comes first, then a personal key that this very server issued, then the key that
    `custos install` keeps in the folder `installed_in`.
    """
    url = env.get("CUSTOS_URL")
    if key := env.get("CUSTOS_KEY", "").strip():
        return url, key
    if "CUSTOS_KEY" in env:  # A missing secret comes as empty text. That agent must not act as a person.
        problem = "the agent key is empty: give one, or unset CUSTOS_KEY to use that of `custos login`"
    else:
        # Never from the working folder, where a project could plant the address of a server of its own.
        login = stored_login(client_home(os.environ))
        if login and login.is_for(url):
            return login.url, login.key
        cause = f" for {url} (your personal key is for {login.url})" if login else ""
        problem = f"no agent key{cause}: set CUSTOS_KEY, or run `custos login URL`"
    if installed_in and (installed_in / KEY_FILE).exists():
        return url, (installed_in / KEY_FILE).read_text(errors="replace").strip()
    raise InvalidInput(problem)
