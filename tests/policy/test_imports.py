import hashlib
import json

import pytest

from custos.policy import PolicyError, load_policy, load_policy_file, load_snapshot
from tests.policy.helpers import judge, problems

FILES = {
    "main.yaml": "rules:\n- {id: a, when: {tool: a}, decision: deny}\n- '@import': lib/common.yaml\n",
    "lib/common.yaml": "default: allow\ntools: {c: {risk: critical}}\nrules:\n- '@import': more.yaml\n",
    "lib/more.yaml": "- {id: b, when: {tool: [a, b, c]}, decision: allow}\n",
}


def digest(text):
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture
def main(tmp_path):
    (tmp_path / "lib").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path / "main.yaml"


def test_imported_rules_take_the_imports_place_and_bring_their_tools_but_not_their_default(main):
    policy = load_policy_file(main)
    assert [judge(policy, tool).decision for tool in "abcd"] == ["deny", "allow", "needs_approval", "deny"]


def test_the_hash_covers_every_source_in_order(main):
    listed = json.dumps([digest(text) for text in FILES.values()], separators=(",", ":"))
    assert load_policy_file(main).hash == digest(listed)


def test_a_snapshot_rebuilds_the_policy_and_a_changed_one_does_not(main):
    policy = load_policy_file(main)
    files = policy.snapshot()
    rebuilt = load_snapshot(policy.hash, files.get)
    assert (rebuilt.hash, rebuilt.rules) == (policy.hash, policy.rules)
    for name in files:
        with pytest.raises(PolicyError, match="missing or was changed"):
            load_snapshot(policy.hash, (files | {name: files[name] + b" "}).get)


@pytest.mark.parametrize("source", ["id: a", '{"id": "a"}'])
def test_a_policy_without_imports_is_one_file_in_a_snapshot(source):
    policy = load_policy(source)
    assert list(policy.snapshot().values()) == [source.encode()]
    assert load_snapshot(policy.hash, policy.snapshot().get).id == "a"


@pytest.mark.parametrize(
    "text, said",
    [
        ("- '@import': ../lib/../main.yaml", "more.yaml:1:14: `@import`: import cycle"),
        ("- '@import': absent.yaml", "more.yaml:1:14: `@import`: `absent.yaml` can't be imported"),
        ("\n- {id: b, decision: alow}", "more.yaml:2:21: `decision`"),
        ("- {id: a, decision: allow}", "duplicate rule id `a`"),
        ("#" * (2**20 - 50) + "\n[]", "larger than 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_imported_file(main, text, said):
    (main.parent / "lib/more.yaml").write_text(text)
    with pytest.raises(PolicyError, match=said):
        load_policy_file(main)


def test_text_imports_only_through_its_resolver_never_from_disk(main):
    source = f"rules: [{{'@import': '{main}'}}]"
    assert "can't be imported" in problems(source)[0].message
    assert "not found" in problems(source, resolve={}.__getitem__)[0].message
    assert load_policy(source, resolve=lambda _: b"[]").sources[1] == (str(main), b"[]")


def test_imports_can_not_multiply_without_end():
    def resolve(name):
        return f"- '@import': {name}a\n- '@import': {name}b".encode()

    assert "100 files" in problems("rules: ['@import': x]", resolve=resolve)[0].message
