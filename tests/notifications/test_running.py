"""An admin in Chromium, an agent, and the real worker."""

from tests.support.instance import Instance, eventually

POLICY = "version: 1\nid: told\ndefault: needs_approval\nrules: []\n"


def test_the_worker_tells_everyone_while_one_endpoint_hangs(tmp_path, smtp, receiver, open_page):
    env = {
        "CUSTOS_SMTP_HOST": "127.0.0.1",
        "CUSTOS_SMTP_PORT": str(smtp.port),
        "CUSTOS_SMTP_SECURITY": "none",
    }
    with Instance(tmp_path, env=env | {"CUSTOS_LOG_LEVEL": "debug"}) as site:
        page = open_page(site, site.user("admin"))
        for kind, label, address in (
            ("webhook", "URL", f"{receiver.url}/slow"),
            ("slack", "Incoming webhook URL", f"{receiver.url}/token-7c1"),
            ("email", "Mail addresses", "team-7c1@example.com"),
        ):
            page.goto(f"/notifications/new/{kind}/")
            page.get_by_label("Name").fill(kind)
            page.get_by_label(label).fill(address)
            page.get_by_role("button", name="Add destination").click()
            page.wait_for_load_state()
        page.get_by_role("row", name="email").get_by_role("button", name="Send a test").click()
        page.get_by_text("The mail server accepted it").wait_for()

        call = {"id": "one", "tool": "pay", "args": {"iban": "argument-7c1"}}
        assert site.api(site.agent(POLICY), "POST", "calls", call).json()["decision"] == "needs_approval"
        eventually(lambda: len(smtp) == 2 and len({post.path for post in receiver.posts}) == 2)
        assert site.vote("approve", call_id="one").status_code == 200
        eventually(lambda: site.python("from ledger.health import health; result = not health().waiting"))
        page.goto("/")
        assert page.get_by_role("img", name="Decisions: 0 allowed, 1 held, 0 denied").is_visible()
        assert page.get_by_role("img", name="Held calls: 1 approved").is_visible()
    kept = [site.log, *site.home.glob("*.sqlite3*")]
    assert [path.name for path in kept if b"-7c1" in path.read_bytes()] == []
