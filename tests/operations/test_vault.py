"""Key files wrapped by a real Vault."""

import shutil
import zipfile
from base64 import b64encode
from functools import partial
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from custos.errors import ServerBusy
from custos.evidence.tokens import verify_token
from custos_base import key_files, secret
from custos_base.commands import prepare
from custos_base.key_services import KeyServiceError
from ledger import keys, receipts, recording, sealing, secret_key, token_key
from tests.agent_api.conftest import Client
from tests.approvals.office import events
from tests.ledger.conftest import home, ledger  # noqa: F401
from tests.ledger.events import decision, sealed
from tests.support.instance import Instance, eventually, free_port
from tests.support.vault import running_vault


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    with running_vault(tmp_path_factory.mktemp("vault")) as running:
        yield running


@pytest.fixture
def configured(vault, ledger, monkeypatch):  # noqa: F811
    """An installation with plain keys, in a process that is told of Vault."""
    for name, value in vault.env().items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(secret, "_remembered", secret.remembered())
    monkeypatch.setattr(key_files, "RETRY_SECONDS", 0)


def forget_keys():
    """As in a new process."""
    key_files._unwrapped.clear()
    keys._held.clear()
    token_key._remembered.cache_clear()


def run(*words):
    forget_keys()
    call_command(*words, stdout=(out := StringIO()))
    return out.getvalue()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.key")}


def are_wrapped(folder):
    return {content.startswith(b"vault:v") for content in contents(folder).values()} == {True}


@pytest.mark.usefixtures("configured")
def test_wrapping_covers_retired_keys_and_unwrapping_gives_the_same_keys_back(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("CUSTOS_VAULT_KEY")
        run("rotate_key", "token")
        with pytest.raises(CommandError, match="set CUSTOS_VAULT_KEY"):
            run("keys", "wrap")
    plain = contents(folder := keys.path(""))
    (draft := folder / ".secret.key.0123456789ab").write_bytes(plain["secret.key"])
    assert "Wrapped 4 key files" in run("keys", "wrap")
    assert are_wrapped(folder) and not draft.exists()
    assert {file.stat().st_mode & 0o777 for file in keys.private_files()} == {0o600}
    run("keys", "unwrap")
    assert contents(folder) == plain
    assert [each["action"] for each in events(subject="keys")] == ["keys.wrap", "keys.unwrap"]


@pytest.mark.usefixtures("configured")
def test_wrapping_again_moves_to_the_newest_version_of_vaults_key(vault):
    run("keys", "wrap")
    version = vault.ask("transit/keys/custos/rotate")["data"]["latest_version"]
    run("keys", "wrap")
    vault.ask("transit/keys/custos/config", min_decryption_version=version)
    forget_keys()
    prepare()


@pytest.mark.usefixtures("configured")
@pytest.mark.parametrize("name", ["ledger", "token", "secret"])
@pytest.mark.parametrize("given", ["drawn", "plain"])
def test_a_next_key_takes_over_and_ends_up_wrapped(name, given):
    run("keys", "wrap")
    coming = keys.path(f"{name}.next.key")
    if given == "drawn":
        run("keys", "draw", name)
        assert are_wrapped(keys.path(""))
    else:
        coming.write_bytes(b64encode(bytes(range(32))))
    value = keys.read(coming.name)
    run("rotate_key", name)
    assert keys.read(f"{name}.key") == value
    assert are_wrapped(keys.path("")) and len(keys.private_files()) == 4


@pytest.mark.usefixtures("configured")
def test_a_token_that_could_not_unwrap_wraps_nothing(vault, monkeypatch):
    before = contents(keys.path(""))
    monkeypatch.setenv("VAULT_TOKEN", vault.token("encrypt"))
    for words in ("keys", "wrap"), ("rotate_key", "secret"):
        with pytest.raises(CommandError, match="answered 403 .* `update` on transit/decrypt/custos"):
            run(*words)
    assert contents(keys.path("")) == before and not events(action="secret.rotate")


@pytest.mark.usefixtures("configured")
@pytest.mark.parametrize(
    ("name", "value", "told"),
    [
        ("CUSTOS_VAULT_KEY", "", "it is wrapped, and CUSTOS_VAULT_KEY is not set"),
        ("CUSTOS_VAULT_KEY", "custos", "such as transit/custos"),
        ("CUSTOS_VAULT_KEY", "transit/other", "answered 403"),
        ("CUSTOS_VAULT_KEY", "transit/keys/custos", "did you mean transit/custos"),
        ("VAULT_ADDR", "", "VAULT_ADDR must be"),
        ("VAULT_ADDR", "http://vault.invalid", "VAULT_ADDR must be"),
        ("VAULT_ADDR", "http://127.0.0.1:{unused}", "can't be reached"),
        ("VAULT_TOKEN", "", "there is no token"),
        ("VAULT_TOKEN", "hvs.revoked", "answered 403"),
        ("CUSTOS_VAULT_TOKEN_FILE", "missing", "can't be read"),
        ("VAULT_CACERT", "missing", "can't be used"),
    ],
)
def test_a_process_that_cannot_unwrap_says_why_and_changes_nothing(monkeypatch, name, value, told):
    run("keys", "wrap")
    before = contents(keys.path(""))
    monkeypatch.setenv(name, value.format(unused=free_port()))
    with pytest.raises(CommandError, match=f"secret.key can't be unwrapped: .*{told}") as raised:
        run("keys", "unwrap")
    assert contents(keys.path("")) == before and "hvs." not in str(raised.value)


@pytest.mark.usefixtures("configured")
def test_the_token_file_is_read_anew_and_a_changed_key_file_is_refused(vault, monkeypatch, tmp_path):
    monkeypatch.setenv("CUSTOS_VAULT_TOKEN_FILE", str(file := tmp_path / "token"))
    file.write_text("expired\n")
    with pytest.raises(CommandError, match="answered 403"):
        run("keys", "wrap")
    file.write_text(vault.token("encrypt", "decrypt") + "\n")
    run("keys", "wrap")
    prefix, _, rest = keys.path(keys.TOKEN).read_bytes().rpartition(b":")
    keys.path(keys.TOKEN).write_bytes(prefix + b":AAAAAAAA" + rest[8:])
    with pytest.raises(KeyServiceError, match="token.key can't be unwrapped: .* answered 400"):
        key_files.read(keys.path(keys.TOKEN))


def test_a_new_installation_is_wrapped_from_its_start_to_its_restore(vault, tmp_path):
    with Instance(tmp_path, env=vault.env()) as instance:
        agent, folder = Client(instance), instance.home / "keys"
        first = agent.call("read")
        assert are_wrapped(folder)
        for name in "ledger", "token", "secret":
            instance.run("rotate-key", name)
        token = agent.call("read", token=True)["token"]
        assert verify_token(token, (folder / "token.pub").read_text(), tool="read", args={})
        assert "6 files wrapped by Vault" in instance.run("doctor", "--offline").stdout
        instance.run("backup", "all.zip", "--unencrypted")

        with vault.sealed():
            assert agent.call("read", id=first["id"]) == first
            assert agent.call("read", {"text": "x" * 2**21})["decision"] == "allow"
            for words in ("serve", "--port", free_port()), ("doctor", "--offline"):
                done = instance.run(*words, check=False, timeout=120)
                told = done.stdout + done.stderr
                assert done.returncode == 1 and "Vault is sealed" in told and "Traceback" not in told
        instance.run("verify")

    with zipfile.ZipFile(tmp_path / "all.zip") as backup:
        backup.extractall(tmp_path / "copy")
    assert are_wrapped(tmp_path / "copy/keys") and len(contents(tmp_path / "copy/keys")) == 6
    restored = Instance(tmp_path / "copy", empty=True)
    assert "CUSTOS_VAULT_KEY is not set" in restored.run("restore", "../all.zip", check=False).stderr
    restored.env.update(vault.env())
    restored.run("restore", "../all.zip")
    with restored:
        assert restored.api(agent.key, "POST", "calls", {"tool": "read", "id": first["id"]}).json() == first


def test_plain_keys_fail_the_doctor_and_a_restore_wraps_them(vault, tmp_path):
    with Instance(tmp_path, postgres="") as instance:
        instance.run("backup", "plain.zip", "--unencrypted")
    instance.env.update(vault.env())
    assert "not wrapped: ledger.key, secret.key" in instance.run("doctor", "--offline", check=False).stdout
    shutil.rmtree(instance.home)
    instance.run("restore", "plain.zip")
    assert are_wrapped(instance.home / "keys")


def test_no_key_is_drawn_while_vault_is_away(vault, tmp_path):
    env = vault.env() | {"VAULT_ADDR": f"http://127.0.0.1:{free_port()}"}
    instance = Instance(tmp_path, postgres="", env=env)
    done = instance.run("serve", "--port", instance.port, check=False, timeout=120)
    assert done.returncode and "can't be reached" in done.stderr and "Traceback" not in done.stderr
    assert not contents(instance.home / "keys")
    instance.run("serve", "--help")


def test_a_running_server_that_knows_nothing_of_vault_goes_on_after_a_wrap(vault, own_instance):
    agent = Client(own_instance)

    def is_sealed(answer):
        return own_instance.api(agent.key, "GET", f"calls/{answer['id']}/receipt").status_code == 200

    before = agent.call("read")
    eventually(lambda: is_sealed(before))
    own_instance.env.update(vault.env())
    own_instance.run("keys", "wrap")
    with vault.sealed():
        after = agent.call("read", token=True)
        eventually(lambda: is_sealed(after), timeout=15)
    assert verify_token(
        after["token"], (own_instance.home / "keys/token.pub").read_text(), tool="read", args={}
    )


@pytest.mark.usefixtures("configured")
def test_a_503_for_a_key_that_is_not_yet_unwrapped_says_that_vault_is_sealed(vault, settings, monkeypatch):
    sealed(event := decision())
    run("keys", "wrap")
    forget_keys()
    monkeypatch.setattr(sealing, "PATIENCE_SECONDS", 0)
    receipt = partial(receipts.as_file, event["actor"]["id"], event["call_id"])
    with vault.sealed():
        for ask in receipt, token_key.signer, partial(secret_key.named, None):
            with pytest.raises(ServerBusy, match="Vault is sealed") as raised:
                ask()
            assert "127.0.0.1" not in str(raised.value) and ".key" not in str(raised.value)

        recording.record(decision())
        with pytest.raises(keys.WrongKey):
            sealing.drain()
        keys.path(keys.LEDGER).unlink()  # As on a cluster's web host, which asks a worker.
        settings.CUSTOS_CLUSTER = True
        with pytest.raises(ServerBusy, match="no worker signed .* Vault is sealed"):
            receipt()
