"""The personal key that `custos login` keeps, with the address of the server that issued it."""

from pathlib import Path

import msgspec

from custos.errors import InvalidInput

LOGIN_FILE = "login.json"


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
