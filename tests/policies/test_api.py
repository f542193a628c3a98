"""The admin API for policies, and `custos policy` from another machine."""

import os
import subprocess
from base64 import b64encode

import pytest

from policies import store
from policies.actions import publish
from tests.accounts.steps import recorded
from tests.accounts.test_api import api_of
from tests.policies.conftest import OFFICE
from tests.support.instance import CUSTOS, unique

SALES = 'id: sales\nrules:\n  - "@import": office\n'


def test_a_token_for_one_policy_publishes_that_and_nothing_else(admin, office):
    sales = publish(SALES, by="test")[0].hash
    api, changed = api_of(admin, scopes=["policies/office"]), OFFICE + "# Checked.\n"
    for method, path, body, status in [
        ("put", "policies/sales", {"source": SALES + "#"}, 403),
        ("put", "policies/office", {"source": SALES + "#"}, 400),
        ("put", "policies/office/x", {"source": "id: office/x\n"}, 403),
        ("put", "policies/office", {"source": changed, "with_importers": True}, 403),
        ("patch", "policies/office", {"hash": sales}, 404),
        ("patch", "policies/office", {"input_log_days": 5}, 403),
        ("get", "policies", None, 403),
        ("post", "agents", {"name": "a", "policy": "office"}, 403),
    ]:
        assert api(method, path, body).status_code == status, (path, body)
    assert store.current_hashes(["office", "sales"]) == {"office": office.hash, "sales": sales}

    done = api("put", "policies/office", {"source": changed, "note": "From CI"}).json()
    assert (done["changed"], done["hash"], done["left_behind"]) == (
        True,
        store.current_hash("office"),
        ["sales"],
    )
    event = recorded("policy.")[-1]
    assert (event["by"], event["detail"]["by_token"]) == ("ada", admin.tokens.get().pk)


def test_a_policy_is_read_rolled_back_and_logged(admin, reviewer, office):
    api = api_of(admin)
    api("put", "policies/office", {"source": "id: office\n"})
    assert api("put", "policies/office", {"source": OFFICE, "base": office.hash}).status_code == 409
    api("patch", "policies/office", {"hash": office.hash, "input_log_days": 3})
    shown = api_of(reviewer)("get", "policies/office").json()
    assert (shown["source"], shown["input_log_days"]) == (OFFICE, 3)
    assert [each["rollback"] for each in shown["history"]] == [True, False, False]
    assert api_of(reviewer)("put", "policies/office", {"source": "id: office\n"}).status_code == 403


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        ([], "either `source` or `files`"),
        ([SALES], "not among `files`"),
        ([SALES, "[]", "[]"], "more than the policy imports"),
        (["id: sales\nrule: []"], "rule"),
        (["id: sales\ntests: [{call: {tool: a}, expect: allow}]"], "tests fail"),
    ],
)
def test_what_can_t_be_published_is_refused_with_its_cause(admin, texts, said):
    answer = api_of(admin)(
        "put", "policies/sales", {"files": [b64encode(t.encode()).decode() for t in texts]}
    )
    assert answer.status_code == 400 and said in answer.json()["error"]["message"]
    assert not store.current_hash("sales")


def test_the_command_publishes_files_from_another_machine(instance, tmp_path):
    name = unique("remote")
    token = instance.api(
        instance.token(admin := instance.user("admin")),
        "POST",
        f"users/{admin}/tokens",
        {"scopes": [f"policies/{name}"]},
    ).json()["token"]
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "reads.yaml").write_text("- {id: reads, when: {tool: read}, decision: allow}\n")
    text = f'\ufeffid: {name}\r\nrules:\r\n  - "@import": shared/reads.yaml\r\n'
    (tmp_path / "p.yaml").write_bytes(text.encode())
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "CUSTOS_URL": instance.url, "CUSTOS_TOKEN": token}

    def custos(*words):
        return subprocess.run(
            [*CUSTOS, "policy", *words], env=env, cwd=tmp_path, capture_output=True, text=True
        )

    local_hash = custos("lint", "p.yaml").stdout.split()[-1]
    assert custos("publish", "p.yaml").stdout == f"published {name} {local_hash}\n"
    assert instance.api(instance.agent(name), "POST", "calls", {"tool": "read"}).json()["rule"] == "reads"
    assert (refused := custos("list")).returncode == 2 and "limited to" in refused.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["p.yaml", "shared"]
