"""Nothing that a reviewer types or presses is lost, in Chromium."""

from playwright.sync_api import expect

from tests.approvals.test_browser import PHONE, card, press

COVERED = """() => [...document.querySelectorAll("[data-do=deny]")].filter((button) => {
    const { x, y } = button.getBoundingClientRect();
    return document.elementFromPoint(x + 5, y + 5)?.closest("#bulk");
}).length"""


def test_another_reviewers_edit_keeps_an_open_edit_and_its_comment(team, queue):
    call = team.hold("pay", amount=5000, memo="rent")
    mine = card(queue(), call)
    mine.get_by_label("Comment").fill("fixed the memo")
    press(mine, "Edit")
    mine.get_by_label("memo").fill("rent for May")
    edit = {"args": {"memo": "rent", "amount": 4000}}
    team.instance.vote("approve", edit, token := team.instance.token(team.reviewer()), call_id=call)
    expect(mine).to_contain_text("The fields that you changed are kept")
    expect(mine.get_by_label("memo")).to_be_focused()
    expect(mine.get_by_label("Comment")).to_have_value("fixed the memo")
    press(mine, "Approve")
    expect(mine.get_by_role("table", name="Changes")).to_have_count(2)
    [item] = team.instance.pending(token, call_id=call)
    assert item["args"] == {"amount": 4000, "memo": "rent for May"}


def test_a_filter_keeps_an_open_edit_and_its_comment(team, queue):
    page, call = queue(), team.hold("pay", amount=5)
    card(page, call).get_by_label("Comment").fill("less")
    press(card(page, call), "Edit")
    card(page, call).get_by_label("amount").fill("4")
    page.get_by_label("Risk").select_option("critical")
    expect(page.get_by_text("No waiting call matches")).to_be_visible()
    page.get_by_label("Risk").select_option("")
    press(card(page, call), "Approve")
    assert team.status(call)["reason"] == "less" and team.do("claim", call)["args"] == {"amount": 4}


def test_a_comment_outlasts_an_ended_sign_in(team, queue):
    call, page = team.hold("pay", amount=5), queue(name := team.reviewer())
    card(page, call).get_by_label("Comment").fill("typed before")
    other = page.context.new_page()
    other.goto("/approvals/history/")
    press(other, "Sign out")
    expect(card(page, call)).to_have_count(0)
    other.goto(team.instance.login_link(name))
    press(card(page, call), "Deny")
    assert team.status(call)["reason"] == "typed before"


def test_a_comment_on_a_call_that_is_withdrawn_stays_to_be_copied(team, queue):
    page, call = queue(), team.hold("pay", amount=5)
    card(page, call).get_by_label("Comment").fill("a long thought")
    team.do("cancel", call)
    expect(page.locator(".call-gone")).to_contain_text("a long thought")


def test_a_bulk_approval_keeps_comments_and_remember_and_says_what_still_waits(team, queue):
    mail, large = team.hold("send_email", to="kim"), team.hold("pay", amount=5000)
    unselected = team.hold("pay", amount=5)
    page = queue()
    card(page, mail).get_by_label("Comment").fill("fine")
    card(page, mail).get_by_label("Remember").check()
    for call in mail, large:
        card(page, call).get_by_label("Select this call").check()
    page.get_by_label("Note to the agents").fill("for all")
    card(page, unselected).focus()
    page.once("dialog", lambda question: question.accept())
    page.keyboard.press("a")
    expect(page.get_by_role("status")).to_have_text(
        "Approved 1 call. Your approval is saved for 1 call, still waiting for another reviewer."
    )
    assert team.status(mail)["reason"] == "fine\nfor all"
    assert team.ask("send_email", to="kim")["decision"] == "allow"
    assert [team.status(call, wait=0)["status"] for call in (large, unselected)] == ["pending"] * 2


def test_the_bulk_bar_covers_no_cards_buttons(team, queue):
    calls = [team.hold("pay", amount=n) for n in range(6)]
    for page in queue(), queue(**PHONE):
        card(page, calls[0]).get_by_label("Select this call").check()
        expect(page.get_by_role("button", name="Deny selected")).to_be_in_viewport()
        assert page.evaluate(COVERED) == 0


def test_a_steady_beat_of_denials_loses_none(team, queue):
    calls = [team.hold("pay", amount=n) for n in range(6)]
    page = queue()
    page.keyboard.press("j")
    for call in calls:
        expect(card(page, call)).to_be_focused()
        page.wait_for_timeout(700)  # By now the card before it has gone, and this one has moved up.
        page.keyboard.press("d")
    assert [team.status(call)["status"] for call in calls] == ["rejected"] * 6


def test_a_key_that_does_nothing_says_so(team, queue):
    first, second = team.hold("pay", amount=1), team.hold("pay", amount=2)
    page, slow = queue(), []
    page.route("**/vote/", lambda route: slow.append(route))
    page.keyboard.type("jdd")
    expect(page.get_by_role("status")).to_contain_text("that did nothing")
    slow[0].continue_()
    assert [team.status(first)["status"], team.status(second, wait=0)["status"]] == ["rejected", "pending"]
