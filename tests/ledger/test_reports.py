import csv
import io
import json
import re

import pytest
from django.core.management import CommandError, call_command

from ledger import recording, reports, store
from ledger.search import Search
from tests.ledger.events import all_records, decision, held_call, rewrite, sealed

pytestmark = pytest.mark.usefixtures("ledger")


def report(extension, **wanted):
    return b"".join(reports.FORMATS[extension].write(Search("records", wanted, store.size()))).decode(
        "utf-8-sig"
    )


def test_json_holds_whole_records_oldest_first():
    sealed(*(decision() for _ in range(store.PAGE + 5)))
    assert json.loads(report("json")) == all_records()
    assert json.loads(report("json", tool="none such")) == []


def test_csv_has_a_row_for_each_match():
    sealed(*held_call(agent='経理, "east"'), decision())
    rows = list(csv.DictReader(io.StringIO(report("csv", agent='経理, "east"'))))
    assert [(row["type"], row["rule"], row["reviewer"], row["effect"]) for row in rows] == [
        ("decision", "payments", "", "held"),
        ("approval", "", "rui", ""),
        ("approval", "", "", ""),
        ("outcome", "", "", ""),
    ]
    assert rows[0]["agent"] == '経理, "east"'


@pytest.mark.parametrize(
    "text, cell",
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =1", "'  =1"),
        ("＝1", "'＝1"),
        ("a;=1", "a;'=1"),
        ("\t=1", "⟨U+0009⟩=1"),
        ("a\r\n=1", "a⟨U+000D⟩⟨U+000A⟩=1"),
        ("a-b=c", "a-b=c"),
    ],
)
def test_agents_text_cannot_become_a_formula(text, cell):
    sealed(decision(tool=text, call_id=text, session=text, trace_id=text))
    [row] = csv.DictReader(io.StringIO(report("csv", type="decision")))
    assert {row[name] for name in ("tool", "call_id", "session", "trace_id")} == {cell}


def test_html_stands_alone_and_counts_what_it_does_not_list(monkeypatch):
    monkeypatch.setattr(reports, "HTML_ROWS", 3)
    sealed(*(decision(tool="<script>x</script>", verdict="deny") for _ in range(7)))
    page = report("html", type="decision")
    assert "Only the first 3 of 7" in page
    assert '<bdi>Denied</bdi></td><td class="num">7' in page
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|src=|href=", page)


def test_the_command_takes_its_format_from_the_file_name(tmp_path):
    recording.record(decision(at=1577880000), decision())
    call_command("report", tmp_path / "out.CSV", "--until", "2020-01-01")
    assert len((tmp_path / "out.CSV").read_text().splitlines()) == 2
    for words, cause in [([tmp_path / "out.pdf"], "--format"), (["--since", "1/2/27"], "not a time")]:
        with pytest.raises(CommandError, match=cause) as refusal:
            call_command("report", *words)
        assert refusal.value.returncode == 2
    assert [path.name for path in tmp_path.glob("*out*")] == ["out.CSV"]


@pytest.mark.parametrize("text", ["plain", "a,b", 'say "hi"', "a; b", " a", "é", "a,=1", ""])
def test_a_cell_holds_its_text(text):
    sealed(decision(tool=text))
    [row] = csv.DictReader(io.StringIO(report("csv", type="decision")))
    assert (row["tool"], row["decision"], row["record_hash"]) == (
        text,
        "allow",
        all_records()[-1]["record_hash"],
    )


def test_a_damaged_record_keeps_its_row():
    sealed(decision(), decision(), decision())
    last = store.size() - 1
    rewrite(last - 2, b'"tool":"read_file"', b'"tool":-7')
    rewrite(last - 1, b'{"actor"', b'"actor"')
    rows = list(csv.DictReader(io.StringIO(report("csv"))))[-3:]
    assert [(row["seq"], row["type"], row["tool"]) for row in rows] == [
        (str(last - 2), "decision", "'-7"),
        (str(last - 1), "unreadable", ""),
        (str(last), "decision", "read_file"),
    ]
