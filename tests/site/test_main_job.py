"""The whole way, with real daphne, Celery and Chromium."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from custos import Gate
from tests.agent_api.conftest import POLICY
from tests.support.instance import PASSWORD, Instance, eventually


def card(page, text):
    return page.locator("[data-call-id]").filter(has_text=text)


def test_from_the_first_admin_to_a_verified_export(own_instance, open_page):
    instance, runs = own_instance, []
    admin = open_page(instance, path=instance.first_admin_link)
    admin.get_by_label(re.compile("name", re.I)).fill("first admin")
    for field in admin.locator("input[type=password]").all():
        field.fill(PASSWORD)
    admin.keyboard.press("Enter")
    admin.get_by_role("link", name="Approvals").click()
    assert instance.http.get(instance.first_admin_link).status_code == 404

    (instance.folder / "policy.yaml").write_text(
        POLICY.format(id="office").replace("timeout: 1s", "timeout: 4s")
    )
    instance.run("policy", "publish", "policy.yaml")
    key = instance.run("agent", "add", "assistant", "--policy", "office").stdout.strip()
    reviewer = open_page(instance, instance.user("reviewer"), "/approvals/")

    with Gate.connect(instance.url, key) as gate, ThreadPoolExecutor() as pool:

        def ask(tool, what):
            call = pool.submit(gate.call, tool, {"what": what}, fn=lambda what: runs.append(what))
            for page in (admin, reviewer):
                expect(card(page, what)).to_be_visible()
            return call

        def settled(call, what):
            for page in (admin, reviewer):
                expect(card(page, what).get_by_role("button", name="Approve", exact=True)).to_be_hidden()
            return call.result(30)

        call = ask("pay", "the rent")
        assert runs == []
        card(reviewer, "the rent").get_by_role("button", name="Approve", exact=True).click()
        assert settled(call, "the rent").allowed

        call = ask("pay", "a yacht")
        card(admin, "a yacht").get_by_label("Comment").fill("not this year")
        card(admin, "a yacht").get_by_role("button", name="Deny", exact=True).click()
        assert "not this year" in settled(call, "a yacht").reason

        late = settled(ask("hurry", "too slow"), "too slow")
        assert late.status == "expired" and late.refusal.lower().count("decided in time") == 1

        call = ask("pay", "never mind")
        instance.api(key, "POST", f"calls/{instance.pending()[0]['call_id']}/cancel")
        assert settled(call, "never mind").status == "cancelled"
    assert runs == ["the rent"]

    auditor = open_page(instance, instance.user("auditor"), "/ledger/")
    assert "the rent" not in auditor.content()
    auditor.get_by_role("button", name="Verify").click()
    expect(auditor.get_by_text(re.compile("verified|intact", re.I)).first).to_be_visible()

    instance.run("export", "evidence")
    instance.stop()
    ledger = instance.folder / "evidence" / "ledger.jsonl"
    instance.run("verify", "--ledger", ledger, "--replay")

    lines = ledger.read_text().splitlines(keepends=True)
    seq = next(n for n, line in enumerate(lines) if '"vote":"deny"' in line)
    lines[seq] = lines[seq].replace('"vote":"deny"', '"vote":"approve"')
    ledger.write_text("".join(lines))
    failed = instance.run("verify", "--ledger", ledger, check=False)
    assert failed.returncode == 1 and f"record {seq}" in failed.stdout + failed.stderr


def test_a_newcomer_approves_a_call_in_the_demo_which_leaves_nothing_behind(tmp_path, open_page):
    (tmp_path / "tmp").mkdir()
    demo = Instance(tmp_path, postgres="", env={"TMPDIR": str(tmp_path / "tmp")})
    with demo.spawn("demo", "--port", demo.port) as process:
        try:
            [link] = eventually(lambda: re.findall(r"link: (\S+)", demo.log.read_text()), timeout=90)
            page = open_page(demo, path=link)
            expect(page).to_have_url(re.compile("/approvals/$"))
            card(page, "refund_order").get_by_role("button", name="Approve", exact=True).click()
            eventually(lambda: re.search(r"ran +refund_order.*A-1042", demo.log.read_text()))
            assert re.search(r"denied +read_file", demo.log.read_text())
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert not demo.home.exists() and list((tmp_path / "tmp").iterdir()) == []
