"""Two reviewers in Chromium, against a real server and worker."""

import re

from playwright.sync_api import expect

from tests.approvals.team import Team
from tests.support.instance import eventually

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
APPROVAL = """from django.db.models import F; from approvals.models import Approval, Payload
held = Approval.objects.filter(call_id=call)
"""
expect.set_options(timeout=20_000)


def card(page, call):
    return page.locator(f'[data-call-id="{call}"]')


def press(card, name):
    card.get_by_role("button", name=name).click()


class Line:
    """Stands between a page and its socket, and can withhold what the server says."""

    def __init__(self, page):
        self.open = True
        page.route_web_socket("**/approvals/live", self._relay)

    def _relay(self, socket):
        socket.connect_to_server().on_message(lambda message: self.open and socket.send(message))


def test_a_quorum_of_two(team, queue):
    ana, ben = queue(name := team.reviewer()), queue()
    expect(ana.get_by_text("No waiting call matches")).to_be_visible()
    call = team.hold("pay", amount=5000)
    expect(ana).to_have_title(re.compile(r"^\(\d+\) Approvals"))
    card(ben, call).get_by_label("Comment").fill("half typed")
    expect(card(ana, call)).to_contain_text("is looking")
    press(card(ana, call), "Approve")
    expect(card(ben, call)).to_contain_text("1 of 2 approvals")
    expect(card(ben, call)).to_contain_text(f"approved by {name}")
    expect(card(ana, call).get_by_role("button", name="Approve")).to_be_disabled()
    assert team.status(call, wait=0)["status"] == "pending"
    press(card(ben, call), "Approve")
    assert {"status": "approved", "reason": "half typed"}.items() <= team.status(call).items()
    for page in (ana, ben):
        expect(card(page, call)).to_have_count(0)


def test_a_card_offers_its_buttons_only_once_they_work(team, open_page):
    call, late = team.hold("pay", amount=5), []
    page = open_page(team.instance, team.reviewer(), "/approvals/history/")
    page.route("**/queue*.js", lambda route: late.append(route))
    page.goto(f"/approvals/?agent={team.name}", wait_until="commit")
    eventually(lambda: page.wait_for_timeout(1) or late)  # Playwright runs handlers only while it waits.
    expect(card(page, call).get_by_role("button", name="Approve")).to_have_css("pointer-events", "none")
    late[0].continue_()
    press(card(page, call), "Approve")
    assert team.status(call)["status"] == "approved"


def test_the_loser_of_a_race_is_told(team, queue):
    lines, call = [], team.hold("pay", amount=5)
    ana, ben = queue(name := team.reviewer()), queue(before=lambda page: lines.append(Line(page)))
    lines[0].open = False
    press(card(ana, call), "Deny")
    assert team.status(call)["status"] == "rejected"
    press(card(ben, call), "Approve")
    expect(ben.get_by_role("status")).to_have_text(
        f"Too late, and your vote was not counted: rejected by {name}"
    )
    expect(card(ben, call)).to_have_count(0)


def test_editing_voids_votes_and_the_agent_runs_the_edit(team, queue):
    call = team.hold("pay", amount=5000, memo="line one\nline two", account=2**63 + 1)
    ana, ben = card(queue(), call), card(queue(), call)
    press(ana, "Approve")
    expect(ben).to_contain_text("1 of 2")
    press(ben, "Edit")
    for amount, complaint in [("4,000", "Write a number as"), ("400000", "far too much")]:
        ben.get_by_label("amount").fill(amount)
        press(ben, "Approve")
        expect(ben.get_by_role("alert")).to_contain_text(complaint)
    ben.get_by_label("amount").fill("4000")
    press(ben, "Approve")
    expect(ana).to_contain_text("Earlier votes no longer count")
    expect(ana.get_by_role("table", name="Arguments").get_by_role("row", name="amount")).to_contain_text(
        "4000"
    )
    press(ana, "Approve")
    assert team.status(call)["status"] == "approved"
    claim = team.do("claim", call)
    assert (claim["args"], claim["edited"]) == (
        {"amount": 4000, "memo": "line one\nline two", "account": 2**63 + 1},
        True,
    )


def test_a_page_that_missed_an_edit_cannot_approve_it(team, queue):
    lines, call = [], team.hold("pay", amount=5000)
    ana, ben = queue(before=lambda page: lines.append(Line(page))), team.instance.token(team.reviewer())
    lines[0].open = False
    team.instance.vote("approve", {"args": {"amount": 9000}}, ben, call_id=call)
    press(card(ana, call), "Approve")
    expect(ana.get_by_role("status")).to_contain_text("edited since you saw them")
    assert team.status(call, wait=0)["status"] == "pending"


def test_the_worker_escalates_and_expires(team, queue):
    ana, lee = queue(), queue(team.reviewer("lee", team.leads))
    own, brief, urgent = team.hold("pay", amount=5), team.hold("ping"), team.hold("restart")
    expect(card(ana, brief)).to_be_visible()
    # Only now, because a short timeout could pass before a busy machine had drawn the card.
    team.instance.python(f"{APPROVAL}held.update(expires_at=F('created_at'))", call=brief)
    expect(card(lee, urgent)).to_contain_text("escalated")
    expect(card(ana, brief)).to_have_count(0)
    expect(card(lee, own)).to_have_count(0)
    press(card(lee, urgent), "Approve")
    assert [team.status(call)["status"] for call in (urgent, brief)] == ["approved", "expired"]
    expect(card(ana, urgent)).to_have_count(0)


def test_a_damaged_card_can_only_be_denied_and_the_queue_stays_live(team, queue):
    damaged = team.hold("pay", amount=5)
    team.instance.python(f"{APPROVAL}Payload.objects.filter(approval__in=held).delete()", call=damaged)
    page = queue()
    expect(card(page, team.hold("pay", amount=6))).to_be_visible()
    expect(card(page, damaged)).to_contain_text("can’t be shown")
    expect(card(page, damaged).get_by_role("button", name="Approve")).to_have_count(0)
    press(card(page, damaged), "Deny")
    assert team.status(damaged)["status"] == "rejected"


def test_pages_notice_a_killed_server_and_catch_up(own_instance, queue):
    team = Team(own_instance)
    kept, cancelled = team.hold("pay", amount=1), team.hold("pay", amount=2)
    ana, ben = queue(team.reviewer(), team), queue(team.reviewer(), team)
    card(ana, kept).get_by_label("Comment").fill("typed before the crash")
    own_instance.kill()
    for page in (ana, ben):
        expect(page.get_by_text("Connection lost")).to_be_visible()
    press(card(ana, kept), "Deny")
    expect(card(ana, kept).get_by_role("alert")).to_contain_text("did not answer")
    ben.context.set_offline(True)
    own_instance.start()
    team.do("cancel", cancelled)
    new = team.hold("pay", amount=3)
    ben.context.set_offline(False)
    for page in (ana, ben):
        expect(card(page, new)).to_be_visible()
        expect(page.get_by_text("Connection lost")).to_be_hidden()
        expect(page).to_have_title("(2) Approvals · Custos")
        expect(card(page, cancelled)).to_have_count(0)
    press(card(ana, kept), "Deny")
    assert team.status(kept)["reason"] == "typed before the crash"


def test_on_a_phone(team, queue):
    phone, desk = queue(**PHONE), queue()
    call = team.hold("w" * 200, path="/very" * 80, old_text="a\n" * 50, new_text="b" * 3000, **{"k" * 99: 1})
    expect(card(phone, call)).to_be_visible()
    press(card(phone, call), "Raw JSON")
    expect(card(phone, call).locator(".call-whole")).to_contain_text('"old_text"')
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    approve = card(phone, call).get_by_role("button", name="Approve")
    assert approve.bounding_box()["height"] >= 44
    approve.tap()
    assert team.status(call)["status"] == "approved"
    expect(card(desk, call)).to_have_count(0)


def test_the_card_under_the_pointer_stays_put(team, queue):
    first, second = team.hold("pay", amount=1), team.hold("pay", amount=2)
    page = queue(viewport={"width": 1280, "height": 1200})
    button = card(page, second).get_by_role("button", name="Approve")
    button.hover()
    place = button.bounding_box()
    team.do("cancel", first)
    expect(card(page, team.hold("pay", amount=3))).to_be_visible()
    page.wait_for_timeout(3000)
    assert button.bounding_box() == place
    page.mouse.move(5, 5)
    expect(page.get_by_text("Cancelled by the agent")).to_have_count(0)


def test_working_by_keyboard_and_in_bulk(team, queue):
    calls = [team.hold("pay", amount=n) for n in range(5)]
    page = queue()
    page.keyboard.press("a")  # No card has the focus yet.
    page.keyboard.type("jcadd a reason")
    page.keyboard.press("Escape")
    page.keyboard.press("d")
    assert {"status": "rejected", "reason": "add a reason"}.items() <= team.status(calls[0]).items()
    expect(card(page, calls[1])).to_be_focused()
    page.keyboard.type("xjx")
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Approve selected").click()
    assert [team.status(call)["status"] for call in calls[1:3]] == ["approved"] * 2
    expect(page.get_by_role("status")).to_have_text("Approved 2 calls.")
    card(page, calls[3]).get_by_label("Select this call").check()
    press(page, "Select all shown")
    page.get_by_label("Note to the agents").fill("not today")
    press(page, "Deny selected")
    assert [team.status(call)["reason"] for call in calls[3:]] == ["not today"] * 2


def test_remembering_and_taking_it_back(team, queue):
    page, mail, pay = queue(), team.hold("send_email", to="kim", body="1"), team.hold("pay", amount=5)
    card(page, mail).get_by_label("Remember").check()
    card(page, mail).locator("[name=scope]").select_option("targets")
    press(card(page, mail), "Approve")
    card(page, pay).get_by_label("Comment").fill("wrong account")
    press(card(page, pay), "Deny")
    assert [team.status(call)["status"] for call in (mail, pay)] == ["approved", "rejected"]
    assert team.ask("send_email", to="kim", body="2")["decision"] == "allow"
    assert team.ask("pay", amount=5)["reason"].endswith("wrong account")
    for tab, button, done in [("Grants", "Revoke", "is revoked"), ("Denials", "Lift", "is lifted")]:
        page.get_by_role("link", name=tab, exact=True).click()
        press(page.get_by_role("row").filter(has_text=team.name), button)
        expect(page.get_by_text(done)).to_be_visible()
    team.hold("send_email", to="kim", body="3"), team.hold("pay", amount=5)
    assert "wrong account" not in str(
        team.instance.records(actor={"id": team.name, "kind": "agent", "meta": {}})
    )


def test_a_page_in_the_background_notifies_without_arguments(team, queue):
    watch = """document.hasFocus = () => false; window.shown = [];
        window.Notification = class extends Notification {
            constructor(title, options) { super(title, options); shown.push(this.body); }
        };"""
    page = queue(before=lambda page: page.add_init_script(watch), permissions=["notifications"])
    expect(card(page, team.hold("pay", amount=5, memo="secret"))).to_be_visible()
    press(page, "Mute notifications")
    expect(card(page, team.hold("pay", amount=6))).to_be_visible()
    assert page.evaluate("shown") == [f"{team.name} wants to run pay"]


def test_signing_out_in_another_tab_clears_the_queue(team, queue):
    call, page = team.hold("pay", amount=5), queue()
    other = page.context.new_page()
    other.goto("/approvals/history/")
    press(other, "Sign out")
    expect(page).to_have_url(re.compile("/login/"))
    expect(card(page, call)).to_have_count(0)
