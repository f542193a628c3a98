"""Keys, tokens and links are 256 random bits, so one plain hash is enough to store them."""

import hashlib
import secrets

AGENT_KEY = "custos_key_"
USER_TOKEN = "custos_pat_"


def new_secret(prefix: str = "") -> str:
    """A new secret. Its prefix lets people and secret scanners tell what it is."""
    return prefix + secrets.token_hex(32)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="surrogatepass")).hexdigest()


def stored_fields(secret: str) -> dict[str, str]:
    """The fields that a credential's row keeps of it."""
    return {"digest": digest(secret), "hint": secret[-4:]}
