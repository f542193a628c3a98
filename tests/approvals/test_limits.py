"""What a card says of a policy's limits, and what an edit does to the call's share."""

import pytest
from django.utils.html import strip_tags
from playwright.sync_api import expect

from approvals.actions import cast_vote
from custos.errors import Forbidden
from policies.actions import publish
from tests.approvals.test_api import LIST, caller
from tests.approvals.test_browser import card, press
from tests.approvals.test_pages import browser_of
from tests.support.instance import unique

POLICY = """
version: 1
id: office
tools: {"*": {risk: low, output: trusted}}
rules:
  - {id: small, when: {tool: pay, args.amount: {lte: 100}}, decision: allow}
  - {id: large, when: {tool: pay}, decision: needs_approval, approval: {show: [args]}}
limits:
  - {id: daily, when: {tool: pay}, sum: args.amount, max: 1000, per: 24h, over: needs_approval}
"""


def test_an_edit_changes_the_calls_share(bot, sam):
    publish(POLICY, by="root")
    first, second = bot.ask("pay", amount=600), bot.ask("pay", amount=300)
    page = browser_of(sam)
    assert "600 of 1,000 used in the last 24h, and this call adds 300" in page.get("/approvals/").text
    assert cast_vote(first.pk, "approve", by=sam, args={"amount": 150}).status == "approved"
    assert "150 of 1,000 used" in page.get(second.get_absolute_url()).text
    assert bot.claim(first).args == {"amount": 150}
    assert "150 of 1,000 used" in page.get(second.get_absolute_url()).text


def test_a_card_does_not_blame_the_rule_that_allows_its_call(bot, sam):
    publish(POLICY, by="root")
    large, small = bot.ask("pay", amount=990), bot.ask("pay", amount=50)

    def words(held):
        return " ".join(strip_tags(browser_of(sam).get(held.get_absolute_url()).text).split())

    assert "Held by rule large" in words(large)
    assert "Held although rule small allows it: the call would exceed the limit daily" in words(small)


def test_a_cards_text_says_how_much_of_a_limit_is_used(bot, sam):
    publish(POLICY, by="root")
    bot.ask("pay", amount=600), bot.ask("pay", amount=500)
    client = caller(sam)
    [item] = client.get(client.get(f"{LIST}?text=1&limit=1").json()["next"]).json()["items"]
    assert item["text"] == (
        "Arguments\n  amount: 500\n\n"
        "Limits\n  daily (over): 600 of 1,000 used in the last 24h, and this call adds 500"
    )


def test_an_edit_that_a_limit_denies_leaves_the_share_as_it_was(bot, sam):
    publish(POLICY.replace("over: needs_approval", "over: deny"), by="root")
    held = bot.ask("pay", amount=600)
    with pytest.raises(Forbidden, match="daily"):
        cast_vote(held.pk, "approve", by=sam, args={"amount": 1001})
    assert "this call adds 600" in browser_of(sam).get("/approvals/").text


def test_an_edit_past_a_limit_is_approved_only_once_the_card_has_said_so(team, open_page):
    site = team.instance
    terms = f"approval: {{group: {team.group}}}"
    key = site.agent(POLICY.replace("office", unique("limits")).replace("approval: {show: [args]}", terms))
    site.api(key, "POST", "calls", {"tool": "pay", "args": {"amount": 80}})
    held = site.api(key, "POST", "calls", {"tool": "pay", "args": {"amount": 500}}).json()
    page = open_page(site, team.reviewer(), held["url"])
    limits = card(page, held["id"]).get_by_role("list", name="Limits")
    expect(limits).to_contain_text("Limit daily: 80 of 1,000 used in the last 24h, and this call adds 500.")
    press(card(page, held["id"]), "Edit")
    page.get_by_label("amount").fill("950")
    press(card(page, held["id"]), "Approve")
    expect(page.locator("#toast")).to_contain_text("exceeds a limit, so it is not yet approved")
    expect(limits).to_contain_text("Over the limit daily: 80 of 1,000")
    expect(card(page, held["id"])).to_contain_text(
        "Held by rule large: the call would exceed the limit daily"
    )
    press(card(page, held["id"]), "Approve")
    assert site.api(key, "GET", f"calls/{held['id']}?wait=20").json()["status"] == "approved"
    assert site.api(key, "POST", f"calls/{held['id']}/claim", {}).json()["args"] == {"amount": 950}
