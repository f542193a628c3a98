"""The overview in Chromium."""

from playwright.sync_api import expect

from tests.support.instance import unique

POLICY = "version: 1\nid: {}\nrules:\n  - {{id: look, when: {{tool: ping}}, decision: needs_approval}}\n"


def test_a_suggested_rule_is_added_once_and_a_rate_says_what_it_counts(own_instance, open_page):
    site = own_instance
    key = site.agent(POLICY.format(unique("policy")), "bot")
    for n in range(10):
        site.api(key, "POST", "calls", {"id": str(n), "tool": "ping", "args": {"n": n}})
        site.vote("approve", call_id=str(n))
    page = open_page(site, site.user("admin"))
    for said in "is in your draft", "is already in your draft":
        page.goto("/")
        expect(page.locator(".overview-stats")).to_contain_text("Approved100%of those decided")
        page.get_by_role("button", name="Preview as a draft").click()
        expect(page.get_by_text(f"allow-ping-for-bot {said}")).to_be_visible()
