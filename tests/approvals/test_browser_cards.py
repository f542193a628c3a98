"""What a reviewer can see of a call, in Chromium."""

import re

from playwright.sync_api import expect

from tests.approvals.test_browser import card, press

PAUSE = """from accounts.actions import pause_agent; from accounts.models import Agent
pause_agent(Agent.objects.get(name=name), paused, by=BY)"""


def test_a_long_edit_shows_its_changed_line_and_can_be_searched_and_read_whole(team, queue):
    lines = [f'line "{n}" of the file' for n in range(2500)]
    old = "\n".join(lines)
    edit = team.hold("edit_file", old_string=old, new_string=old.replace(lines[2400], "send_keys()"))
    write = team.hold("write_file", content=f"{old}\nthe_last_word")
    page = queue()
    expect(card(page, edit).locator(".removed")).to_have_text(f"− {lines[2400]}")
    expect(card(page, edit).locator(".added")).to_have_text("+ send_keys()")
    press(card(page, write), "Show all")
    expect(card(page, write).locator(".call-whole")).to_contain_text(f"{lines[-1]}\nthe_last_word")

    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.get_by_label("Search").fill("the_last_word")
    page.keyboard.press("Enter")
    expect(card(page, edit)).to_have_count(0)
    expect(card(page, write)).to_be_visible()
    assert "the_last_word" not in " ".join([page.url, *addresses])


def test_an_edit_and_an_escalation_are_on_the_card_and_in_the_history(team, queue):
    call, urgent = team.hold("pay", amount=5000, to="kim"), team.hold("restart")
    ana, ben = queue(editor := team.reviewer("ana")), queue(denier := team.reviewer("ben"))
    press(card(ana, call), "Edit")
    card(ana, call).get_by_label("amount").fill("4000")
    press(card(ana, call), "Approve")
    changes = card(ben, call).get_by_role("table", name="Changes")
    expect(changes).to_have_text(re.compile(r"^\s*amount\s*− 5000\s*\+ 4000\s*$"))
    expect(card(ben, urgent)).to_contain_text("escalated")
    for each in call, urgent:
        press(card(ben, each), "Deny")
        assert team.status(each)["status"] == "rejected"

    ben.goto(f"/approvals/history/?agent={team.name}")
    expect(ben.get_by_role("row", name="restart")).to_contain_text(f"Escalated to {team.leads}")
    ben.get_by_label("Search").fill("pay")
    press(ben, "Search")
    expect(ben).to_have_url(re.compile(rf"\?agent={team.name}&search="))
    expect(ben.get_by_role("row")).to_have_count(2)
    steps = rf"{editor} changed amount\s*{editor} approved\s*{denier} rejected"
    expect(ben.get_by_role("row", name="pay")).to_contain_text(re.compile(steps))


def test_the_filters_offer_what_arrives(team, queue):
    page = queue()
    first, second = team.hold("pay", amount=1), team.hold("ping")
    expect(card(page, first)).to_be_visible()
    page.get_by_label("Tool", exact=True).select_option("ping")
    expect(card(page, first)).to_have_count(0)
    press(page, "Clear filters")
    expect(card(page, first)).to_be_visible()
    page.get_by_label("Agent", exact=True).select_option(team.name)
    expect(page.locator(".call")).to_have_count(2)
    assert [each.get_attribute("data-call-id") for each in page.locator(".call").all()] == [first, second]


def test_remembered_denials_can_be_told_apart_and_lifted_from_two_tabs(team, queue):
    page = queue()
    for to in "kim", "lou":
        press(card(page, call := team.hold("pay", amount=5, to=to)), "Deny")
        assert team.status(call)["status"] == "rejected"
    tabs = page, page.context.new_page()
    for tab in tabs:
        tab.goto("/approvals/denials/")
    for tab, said in zip(tabs, ("The denial is lifted", "already been lifted"), strict=True):
        press(tab.get_by_role("row").filter(has_text=team.name).filter(has_text="to: lou"), "Lift")
        expect(tab.get_by_text(said)).to_be_visible()
        expect(tab.get_by_role("row").filter(has_text=team.name)).to_contain_text("amount: 5, to: kim")


def test_a_card_says_while_its_agent_is_paused(team, queue):
    page, call = queue(), team.hold("pay", amount=5)
    for paused in True, False:
        team.instance.python(PAUSE, name=team.name, paused=paused)
        expect(card(page, call).get_by_text("This agent is paused")).to_be_visible(visible=paused)


def test_a_card_says_once_its_changed_tool_is_accepted(team, queue, open_page):
    for words in "Pays.", "Pays, and more.":
        tools = {"server": "bank", "tools": [{"name": team.name, "description": words}]}
        assert team.instance.api(team.key, "POST", "tools", tools).is_success
    page, call = queue(), team.hold(team.name, {"server": "bank"})
    expect(card(page, call)).to_contain_text("no admin has accepted")
    admin = open_page(team.instance, name := team.instance.user("admin"), "/tools/")
    admin.on("dialog", lambda question: question.accept())
    press(admin.locator(".card").filter(has_text=team.name), "Accept")
    expect(card(page, call)).to_contain_text(f"{name} has since accepted")
    expect(card(page, call)).not_to_contain_text("no admin has accepted")
