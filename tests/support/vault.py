"""A real Vault in development mode, on loopback, with a transit key."""

import os
import re
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.instance import eventually, free_port, unique
from tests.support.programs import program

ROOT_TOKEN = "root"
KEY = "transit/custos"


class Vault:
    def __init__(self, url, log):
        self.url, self._log = url, log

    def ask(self, path, **body):
        headers = {"X-Vault-Token": ROOT_TOKEN}
        response = httpx.post(f"{self.url}/v1/{path}", json=body, headers=headers, trust_env=False)
        return response.raise_for_status().content and response.json()

    def token(self, *verbs):
        """A token that may do only these things with the key."""
        rules = "\n".join(f'path "transit/{verb}/custos" {{ capabilities = ["update"] }}' for verb in verbs)
        self.ask(f"sys/policies/acl/{(name := unique('policy'))}", policy=rules)
        return self.ask("auth/token/create", policies=[name])["auth"]["client_token"]

    def env(self):
        return {
            "VAULT_ADDR": self.url,
            "VAULT_TOKEN": self.token("encrypt", "decrypt"),
            "CUSTOS_VAULT_KEY": KEY,
        }

    @contextmanager
    def sealed(self):
        self.ask("sys/seal")
        try:
            yield
        finally:
            self.ask("sys/unseal", key=re.search(r"Unseal Key: (\S+)", self._log.read_text())[1])


@contextmanager
def running_vault(folder):
    address, log = f"127.0.0.1:{free_port()}", folder / "vault.log"
    flags = [
        "-dev",
        f"-dev-listen-address={address}",
        f"-dev-root-token-id={ROOT_TOKEN}",
        "-dev-no-store-token",
    ]
    env = {"HOME": str(folder), "PATH": os.environ["PATH"], "CHECKPOINT_DISABLE": "1"}
    env["DBUS_SESSION_BUS_ADDRESS"] = "/dev/null"  # Or one of its libraries starts a bus, which outlives it.
    with open(log, "wb") as out:
        server = subprocess.Popen([program("vault"), "server", *flags], env=env, stdout=out, stderr=out)
    try:
        eventually(lambda: server.poll() is not None or "Root Token" in log.read_text(), timeout=120)
        assert server.poll() is None, log.read_text()
        vault = Vault(f"http://{address}", log)
        vault.ask("sys/mounts/transit", type="transit")
        vault.ask("transit/keys/custos")
        yield vault
    finally:
        server.kill()
        server.wait()
