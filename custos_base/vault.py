"""Vault's transit engine as a key service."""

import os
import re
import ssl
from base64 import b64decode, b64encode
from pathlib import Path

import httpx

from custos.text import one_line
from custos_base.key_services import VAULT_KEY, KeyServiceError

TIMEOUT_SECONDS = 5
TOKEN_FILE = "CUSTOS_VAULT_TOKEN_FILE"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MOUNT_AND_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)*)/(\w[\w.-]*)", re.ASCII)


class Transit:
    def __init__(self, key: str) -> None:
        if not (parts := _MOUNT_AND_NAME.fullmatch(key)):
            raise KeyServiceError(f"{VAULT_KEY} must be a mount and a key's name, such as transit/custos")
        self._mount, self._key = parts.groups()
        self._address = _address()
        self.name = f"Vault's key {key}"

    def wrap(self, key: bytes) -> str:
        return self._ask("encrypt", {"plaintext": b64encode(key).decode()}, "ciphertext")

    def unwrap(self, wrapped: str) -> bytes:
        try:
            return b64decode(self._ask("decrypt", {"ciphertext": wrapped}, "plaintext"))
        except ValueError:
            raise KeyServiceError("Vault's answer holds no key") from None

    def _ask(self, verb: str, body: dict[str, str], wanted: str) -> str:
        path, vault = f"{self._mount}/{verb}/{self._key}", f"Vault at {self._address.netloc.decode()}"
        headers = {"X-Vault-Token": _token()}
        if namespace := os.environ.get("VAULT_NAMESPACE", "").strip():
            headers["X-Vault-Namespace"] = namespace
        try:
            response = httpx.post(
                f"{str(self._address).rstrip('/')}/v1/{path}",
                json=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                verify=_trusted(),
                trust_env=self._address.scheme == "https",  # A proxy could read keys that go by plain HTTP.
            )
        except (httpx.HTTPError, UnicodeError) as error:
            raise KeyServiceError(f"{vault} can't be reached ({error or type(error).__name__})") from None
        try:
            answer = response.json()
            if response.is_success and isinstance(found := answer["data"][wanted], str):
                return found
            reason = one_line(" ".join(" ".join(answer["errors"]).split()))[:200]
        except (ValueError, KeyError, TypeError):
            reason = "this is no answer of a transit engine"
        if response.status_code == 403:
            reason += f"; the token must be live, and have `update` on {path}"
        if self._mount.endswith("/keys") and response.status_code in (403, 404):
            meant = f"{self._mount.removesuffix('/keys')}/{self._key}"
            reason += f". {VAULT_KEY} has no /keys/ in it: did you mean {meant}?"
        raise KeyServiceError(f"{vault} answered {response.status_code} to {path}: {reason}")


def _address() -> httpx.URL:
    try:
        url = httpx.URL(os.environ.get("VAULT_ADDR", "").strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if not (url.host and (url.scheme == "https" or (url.scheme == "http" and url.host in _LOOPBACK))):
        raise KeyServiceError("VAULT_ADDR must be an https:// address, or an http:// one on this machine")
    return url


def _token() -> str:
    """The file is read each time, since Vault Agent replaces the token in it."""
    token = os.environ.get("VAULT_TOKEN", "")
    if file := os.environ.get(TOKEN_FILE, "").strip():
        try:
            token = Path(file).expanduser().read_text(errors="replace")
        except OSError as error:
            raise KeyServiceError(f"{TOKEN_FILE} can't be read: {error}") from None
    if not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise KeyServiceError(f"there is no token for Vault: set VAULT_TOKEN or {TOKEN_FILE}")
    return token


def _trusted() -> ssl.SSLContext | bool:
    if not (file := os.environ.get("VAULT_CACERT", "").strip()):
        return True
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise KeyServiceError(f"VAULT_CACERT can't be used: {error}") from None
