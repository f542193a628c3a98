"""From the manifest to a released call: Chromium, the real worker, and Slack's stand-in."""

import json

from playwright.sync_api import expect

from tests.notifications.slack_stand_in import CHANNEL, buttons, words
from tests.notifications.test_shown import POLICY
from tests.support.instance import Instance, eventually


def test_a_reviewer_links_their_account_and_decides_in_slack(tmp_path, slack, open_page):
    with Instance(tmp_path, env=slack.environment | {"CUSTOS_LOG_LEVEL": "debug"}) as site:
        admin = open_page(site, site.user("admin"), "/notifications/")
        admin.get_by_role("link", name="Slack app").click()
        admin.get_by_label("API address").fill(slack.tokens["api_url"])
        admin.get_by_label("Bot token").fill(slack.tokens["bot_token"])
        admin.get_by_label("App-level token").fill(f" {slack.tokens['app_token']} ")
        admin.get_by_role("button", name="Connect").click()
        expect(admin.get_by_text("Connected to Acme")).to_be_visible()
        admin.get_by_role("link", name="Add a channel").click()
        admin.get_by_label("Name").fill("payments")
        admin.get_by_label("Channel ID").fill(f"https://acme.slack.example/archives/{CHANNEL}")
        admin.get_by_role("button", name="Add destination").click()
        admin.get_by_role("button", name="Send a test").click()
        expect(admin.get_by_text("Slack accepted it")).to_be_visible()
        key = site.agent(POLICY)

        def hold(name):
            place = len(slack.messages)
            site.api(key, "POST", "calls", {"id": name, "tool": "pay", "args": {"to": "payee-7c1"}})
            eventually(lambda: len(slack.messages) > place)
            return place

        def status(name):
            return site.api(key, "GET", f"calls/{name}?wait=20").json()["status"]

        first = hold("first")
        slack.click("U0ANA", slack.messages[first], "approve")
        [(user, reply)] = eventually(lambda: slack.ephemeral)
        assert user == "U0ANA" and f"<{site.url}/account/slack/|" in reply
        page = open_page(site, site.user("reviewer", name="ana"), "/account/slack/")
        page.get_by_role("button", name="Get a code").dblclick()
        assert "votes of ana" in slack.type_command("U0ANA", page.locator("#command").inner_text())
        page.get_by_role("link", name="Done").click()
        expect(page.get_by_text("count as your votes")).to_contain_text("U0ANA")
        slack.click("U0ANA", slack.messages[first], "approve")
        assert status("first") == "approved"
        eventually(lambda: "Approved by ana." in words(slack.messages[first]))

        # Slack renews a connection every few hours, and may send what Custos does not know.
        [old] = slack.sockets
        old.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))
        eventually(lambda: slack.sockets and old not in slack.sockets)
        slack.send("events_api", {"event": {"type": "app_mention"}})
        slack.send("interactive", {"type": "block_actions", "actions": "payee-7c1"})
        second, third = hold("second"), hold("third")
        site.stop()
        eventually(lambda: not slack.sockets)
        site.start()
        slack.click("U0ANA", slack.messages[second], "deny")
        assert status("second") == "rejected"
        site.vote("approve", call_id="third")
        eventually(lambda: not buttons(slack.messages[second]) and not buttons(slack.messages[third]))
        assert len(slack.sockets) == 1
    kept = [site.log, *site.home.glob("*.sqlite3*")]
    assert [path.name for path in kept if b"-7c1" in path.read_bytes()] == []
