"""The ledger by cursor, for a SIEM and for `custos tail`."""

import json
import subprocess
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import pytest
from django.core.management import call_command

from custos.cli import tail
from custos.errors import Conflict
from custos.evidence import sealing
from custos.evidence.signing import Signer
from ledger import feed, recording
from tests.ledger.events import decision, sealed, tamper
from tests.support.instance import CUSTOS, unique


def seqs(lines):
    return [json.loads(line)["seq"] for line in lines.splitlines()]


def test_the_feed_gives_the_exports_bytes_and_waits_for_the_next(instance):
    token = instance.token(instance.user("auditor"))
    exported = (instance.export() / "ledger.jsonl").read_bytes().splitlines(keepends=True)

    def ask(token=token, **query):
        return instance.api(token, "GET", "ledger", params=query, timeout=60)

    assert ask(limit=2).content == b"".join(exported[:2])
    assert ask(after=0, limit=2).content == b"".join(exported[1:3])
    for query, status in (
        ({"after": 10**12}, 409),
        ({"limit": -1}, 400),
        ({"afer": 1}, 400),
        ({"wait": "nan"}, 400),
    ):
        assert ask(**query).status_code == status
    assert ask(instance.reviewer_token).status_code == 403
    instance.export()
    size = int(ask(limit=1).headers["Custos-Ledger-Size"])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, after=size - 1, wait=50)
        instance.user("auditor")
        assert seqs(waiting.result().content)[0] == size


def test_tail_follows_another_machine_across_its_restart(own_instance):
    token = own_instance.token(own_instance.user("auditor"))
    env = {"CUSTOS_URL": own_instance.url, "CUSTOS_TOKEN": token}
    with subprocess.Popen([*CUSTOS, "tail", "--after", "-1"], env=env, stdout=subprocess.PIPE) as child:
        try:
            seen = [child.stdout.readline()]
            own_instance.stop()
            own_instance.start()
            name = own_instance.user("auditor", name=unique("late"))
            while name.encode() not in seen[-1]:
                seen.append(child.stdout.readline())
                assert seen[-1]
        finally:
            child.kill()
    assert seqs(b"".join(seen)) == list(range(len(seen)))


def test_tail_on_the_server_begins_with_the_last_lines(ledger, capfdbinary):
    recording.record(*(decision() for _ in range(5)))
    call_command("tail", "-n", "2", "--no-follow")
    assert seqs(capfdbinary.readouterr().out) == [4, 5]


def test_the_feed_stops_at_a_deleted_record(ledger):
    sealed(*(decision() for _ in range(5)))
    tamper("DELETE FROM ledger_record WHERE seq = 3")
    assert seqs(b"".join(feed.lines_after(0, limit=10, wait=0))) == [1, 2]
    with pytest.raises(Conflict, match="record 3"):
        feed.lines_after(2, limit=10, wait=0)


@pytest.mark.parametrize("knows_the_hash_from", ["following", "the argument", "its file"])
def test_tail_stops_if_a_restored_ledger_has_regrown_past_its_cursor(
    knows_the_hash_from, tmp_path, monkeypatch
):
    signer = Signer(bytes(32))
    start = sealing.seal([sealing.genesis(signer)], sealing.Head(), signer)
    lost, regrown = (
        [line + b"\n" for line in (*start.lines, *sealing.seal(events, start.head, signer).lines)]
        for events in ([decision()], [decision(), decision()])
    )
    file, following = tmp_path / "custos.jsonl", knows_the_hash_from == "following"
    file.write_bytes(b"".join(lost) if knows_the_hash_from == "its file" else b"")
    after = {"following": "-1", "the argument": f"1:{json.loads(lost[1])['record_hash']}", "its file": "1"}
    tail.add_arguments(parser := ArgumentParser())
    options = parser.parse_args([f"--after={after[knows_the_hash_from]}", "--no-follow"])

    def follow(*ledgers):
        served = chain(ledgers, repeat(ledgers[-1]))
        with open(file, "a") as output, monkeypatch.context() as patch:
            patch.setattr("sys.stdout", output)
            return tail.follow(lambda after, _: b"".join(next(served)[after + 1 :]), lambda: 0, options)

    with pytest.raises(Conflict, match="record 2 does not follow your record 1"):
        follow(*[lost] * following, regrown)
    assert regrown[2] not in file.read_bytes() and follow(lost) == 0
