import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from custos.cli import witness
from custos.evidence.checkpoints import read_kept_checkpoint
from custos.evidence.signing import b64
from custos.evidence.verify import verify
from tests.evidence.samples import KEY, NEXT_KEY, OTHER_KEY, Ledger, reads


class Answers(BaseHTTPRequestHandler):
    """A server that can be made to change its story, which the real one can't."""

    def do_GET(self):
        ledger, url = self.server.ledger, urlsplit(self.path)
        if ledger is None:
            body = "<h1>Please log in</h1>"
        elif url.path == "/ledger/checkpoint":
            body = ledger.checkpoint
        elif url.path == "/ledger/keys":
            body = json.dumps(
                {"pub": ledger.first.public_b64, "rotations": [r.decode() for r in ledger.rotations]}
            )
        else:
            sizes = [int(parse_qs(url.query)[name][0]) for name in ("old", "new")]
            body = json.dumps({"proof": [*map(b64, ledger.tree.consistency(*sizes))]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def look(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def look(ledger, *options):
            server.ledger = ledger
            return witness.main([f"http://127.0.0.1:{server.server_port}/", "--dir", str(tmp_path), *options])

        yield look
        server.shutdown()


def test_a_witness_follows_growth_and_rotation_and_its_checkpoint_serves_since(look, tmp_path):
    ledger = Ledger(*reads(3))
    assert [look(ledger), look(ledger), look(ledger.add(*reads(20, "b"))), look(ledger.rotate(NEXT_KEY))] == [
        0
    ] * 4
    kept = read_kept_checkpoint(tmp_path / "ledger.checkpoint")
    assert verify(ledger.export(), since=kept).since_size == 48
    assert sum(len(day.read_text().splitlines()) for day in (tmp_path / "history").iterdir()) == 3


@pytest.mark.parametrize(
    "other, word",
    [
        (Ledger(*reads(1)), "rolled back"),
        (Ledger(*reads(3)), "forked"),
        (Ledger(*reads(30)), "forked"),
        (Ledger(*reads(30), signer=OTHER_KEY), "another key"),
    ],
)
def test_a_changed_history_raises_an_alarm_that_stands_until_it_is_cleared(
    look, tmp_path, capsys, other, word
):
    honest = Ledger(*reads(3))
    assert [look(honest), look(other, "--every", "0.01"), look(honest)] == [0, 1, 1]
    assert word in capsys.readouterr().err
    assert (tmp_path / "ledger.checkpoint").read_text() == honest.checkpoint
    assert [file.read_text() for file in tmp_path.glob("refused-*")] == [other.checkpoint]
    (tmp_path / "ALARM").unlink()
    assert look(honest) == 0


def test_a_retired_key_can_not_come_back(look):
    ledger = Ledger().rotate(NEXT_KEY)
    assert look(ledger) == 0
    ledger.signer, ledger.rotations = KEY, []
    assert look(ledger.add(*reads(1))) == 1


def test_a_given_key_is_demanded_from_the_first_look(look, tmp_path):
    (tmp_path / "mine.pub").write_text(KEY.public_b64)
    assert look(Ledger(signer=OTHER_KEY), "--pub", str(tmp_path / "mine.pub")) == 1
    assert look(Ledger(), "--pub", str(tmp_path / "mine.pub")) == 0


def test_a_server_that_gives_no_checkpoint_fails_but_is_no_fork(look, capsys):
    ledger = Ledger()
    assert [look(ledger), look(None), look(None, "--every", "0.001"), look(ledger)] == [0, 1, 1, 0]
    assert capsys.readouterr().err.count("NO ANSWER") == 1 + witness.MAX_MISSES


def test_it_witnesses_a_real_server(instance, tmp_path):
    command = ["witness", instance.url, "--dir", tmp_path]
    assert "first sighting" in instance.run(*command).stdout
    instance.run("user", "add", tmp_path.name, "--role", "auditor")
    instance.run("verify", "--since", tmp_path / "ledger.checkpoint")
    assert "extends" in instance.run(*command).stdout
