"""Cards of calls that are made for a person, in Chromium."""

from importlib.resources import files

from playwright.sync_api import expect

from tests.approvals.test_browser import card, press


def test_a_card_says_why_it_cannot_be_remembered(team, queue):
    expect(card(queue(), team.hold("pay", amount=5))).to_contain_text("This call can’t be remembered: ")


def test_a_card_names_its_user_who_cannot_approve_it(team, queue):
    name = team.reviewer()
    call = team.hold("pay", {"user": {"id": name.upper()}, "context": {"cwd": "/srv/shop"}}, amount=5)
    own, other = card(queue(name), call), card(queue(), call)
    expect(other.get_by_role("heading")).to_contain_text(f"for {name.upper()}")
    expect(other.get_by_role("table", name="Context")).to_contain_text("/srv/shop")
    expect(own).to_contain_text("This call is made for you")
    expect(own.get_by_role("button", name="Approve")).to_be_disabled()
    expect(other.get_by_role("button", name="Approve")).to_be_enabled()


def test_a_user_with_no_role_decides_their_own_calls_live(team, queue, open_page):
    name, reviewer = team.instance.user(), queue()
    first = team.ask("book", {"user": {"id": name}}, room=1)
    page = open_page(team.instance, name, first["url"])
    press(card(page, first["id"]), "Approve")
    assert team.status(first["id"])["status"] == "approved"
    page.get_by_role("link", name="Approvals").click()
    second, shared = team.hold("book", {"user": {"id": name}}, room=2), team.hold("pay", amount=5)
    expect(card(page, second)).to_contain_text("only you decide this")
    expect(card(reviewer, shared)).to_be_visible()
    expect(card(reviewer, second)).to_have_count(0)
    expect(card(page, shared)).to_have_count(0)


def test_a_users_first_card_appears_in_a_queue_that_was_empty(team, queue):
    name = team.instance.user()
    page = queue(name)
    expect(page.locator("#empty")).to_contain_text("When a policy asks you about a call")
    call = team.hold("book", {"user": {"id": name}}, room=1)
    press(card(page, call), "Approve")
    assert team.status(call)["status"] == "approved"


def test_a_reviewer_who_loses_the_role_is_left_with_their_own_calls(team, queue):
    name = team.reviewer()
    page, earlier = queue(name), team.hold("pay", amount=5)
    expect(card(page, earlier)).to_be_visible()
    team.instance.python("User.objects.filter(username=name).update(is_reviewer=False)", name=name)
    team.hold("pay", amount=6)
    expect(card(page, team.hold("book", {"user": {"id": name}}, room=1))).to_be_visible()
    expect(page.get_by_role("article")).to_have_count(1)


def test_a_card_says_what_a_shell_line_does_and_which_part_was_the_reason(team, open_page):
    site = team.instance
    owner = site.user()
    key = site.agent(
        files("custos.policy").joinpath("starter_files/coding-agent.yaml").read_text(), owner=owner
    )
    call = {"tool": "Bash", "args": {"command": "cat notes.txt && npm publish"}, "session": "s"}
    held = site.api(key, "POST", "calls", call | {"context": {"cwd": "/w", "workspace": "/w"}}).json()
    page = open_page(site, owner, held["url"])
    lines = page.get_by_role("list", name="What it does").get_by_role("listitem")
    expect(lines.first).to_contain_text("npm publish")
    expect(lines.last).to_contain_text("notes.txt")
    press(card(page, held["id"]), "Edit")
    page.get_by_label("command").fill("rm -rf /")
    press(card(page, held["id"]), "Approve")
    expect(card(page, held["id"]).get_by_role("alert")).to_contain_text("The edited call is denied")
