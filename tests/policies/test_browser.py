"""The editor in Chromium, against a running server and a real agent."""

from playwright.sync_api import expect

from custos.policy import starters
from tests.policies.conftest import OFFICE
from tests.support.instance import eventually, unique

expect.set_options(timeout=30_000)


def opened(instance, open_page):
    name = instance.publish(OFFICE.replace("id: office", f"id: {unique('office')}"))
    page = open_page(instance, instance.user("admin"), f"/policies/edit/{name}/")
    page.on("dialog", lambda dialog: dialog.accept())
    return name, page


def test_the_next_call_follows_an_edit_and_a_rollback(instance, open_page):
    name, page = opened(instance, open_page)
    source = page.get_by_label("Policy text")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("no version was added")).to_be_visible()
    page.get_by_role("link", name="Input log").click()
    page.get_by_role("button", name="Turn on").click()
    expect(page.get_by_text("The input log is on")).to_be_visible()

    with instance.gate(name) as gate:

        def pays(amount):
            return gate.call("pay", {"amount": amount}, fn=lambda amount: amount).allowed

        assert pays(5) and pays(500)
        eventually(
            lambda: len([r for r in instance.records(decision="allow") if r["policy"]["id"] == name]) == 2
        )

        page.get_by_role("link", name="Edit").click()
        form = page.locator("#rule-form")
        form.get_by_label("Decision").select_option("deny")
        form.get_by_label("Tools").fill("pay")
        form.get_by_label("Argument").first.fill("amount")
        form.get_by_label("Test").first.select_option("gt")
        form.get_by_label("Value").first.fill("100")
        form.get_by_label("Place").select_option("before payments")
        form.get_by_role("button").click()
        expect(page.locator("#rule-deny-pay")).to_contain_text("args.amount is more than 100")
        assert "# up to the limit" in source.input_value()

        page.locator("#try-tool").fill("pay")
        page.locator("#try-args").fill('{"amount": 500}')
        page.get_by_role("button", name="Try").click()
        expect(page.locator("#tried")).to_contain_text("Denied: denied by rule deny-pay")

        page.get_by_role("button", name="Preview").click()
        expect(page.locator("#preview")).to_contain_text("1 of 2 calls would change")
        page.locator(".flip summary").click()
        page.get_by_role("button", name="Show arguments").click()
        expect(page.locator(".flip pre")).to_contain_text('"amount": 500')
        assert pays(500)

        page.get_by_label("Note for the history").fill("Cap payments")
        page.get_by_role("button", name="Publish").click()
        expect(page.get_by_text("Published. The next call")).to_be_visible()
        assert pays(5) and not pays(500)

        page.get_by_role("link", name="History").click()
        page.get_by_text("Changes").first.click()
        expect(page.locator(".diff ins").first).to_contain_text("id: deny-pay")
        page.get_by_role("button", name="Roll back to this").click()
        expect(page.get_by_text("Rolled back.")).to_be_visible()
        assert pays(500)

    assert instance.run("policy", "replay", name).stdout == "6 of 6 decisions reproduced, 0 wrong\n"
    page.get_by_role("link", name="Input log").click()
    page.get_by_role("button", name="Replay").click()
    expect(page.locator("#replayed")).to_contain_text("6 of 6 decisions reproduced exactly")


def test_errors_show_as_they_are_typed_and_no_draft_is_lost(instance, open_page):
    name, page = opened(instance, open_page)
    source = page.get_by_label("Policy text")
    expect(page.locator(".codebox .yaml-comment").first).to_have_text("# Agreed with finance.")
    source.click()
    page.keyboard.press("Control+End")
    page.keyboard.press("Tab")
    page.keyboard.type("- id: mine\ndecison: deny")
    expect(page.locator("#findings")).to_contain_text("did you mean decision")
    expect(page.locator(".codebox-gutter .codebox-error").last).to_have_text("18")

    page.goto(f"/policies/edit/{name}/?preview")
    expect(page.locator("#preview")).to_contain_text("Fix the errors in the text first")
    page.context.set_offline(True)
    source.fill(mine := source.input_value().replace("decison", "decision"))
    expect(page.locator("#save-state")).to_contain_text("Not saved")
    page.context.set_offline(False)
    expect(page.locator("#save-state")).to_contain_text("Draft saved")

    instance.publish(f"id: {name}\ndefault: deny\n")
    page.get_by_role("button", name="Publish").click()
    expect(page.locator("#refused")).to_contain_text("has published")
    expect(source).to_have_value(mine)
    page.get_by_role("button", name="Go on with my text").click()
    expect(page.locator("#overtaken")).to_be_hidden()
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published. The next call")).to_be_visible()
    expect(page.locator("#rule-mine")).to_be_visible()


def before_its_scripts(page, path):
    """Open a page whose htmx, and so every later script, is held back. Returns what lets it go."""
    held = []
    page.route("**/htmx*.js", lambda route: held.append(route))
    with page.expect_request("**/htmx*.js"):
        page.goto(path, wait_until="commit")

    def release():
        eventually(lambda: page.evaluate("true") and held)
        held.pop().continue_()

    return release


def test_nothing_done_before_the_scripts_have_loaded_is_lost(instance, open_page):
    name, page = opened(instance, open_page)
    release = before_its_scripts(page, f"/policies/edit/{name}/")
    for button in "Preview", "Try", "Add to the text":
        expect(page.get_by_role("button", name=button)).to_be_disabled()
    page.get_by_label("Policy text").fill(f"id: {name}\nrulez: []\n")
    release()
    expect(page.locator("#findings")).to_contain_text("did you mean rules")
    expect(page.get_by_role("button", name="Try")).to_be_enabled()
    expect(page.locator("#save-state")).to_contain_text("Draft saved")

    instance.publish(f"id: {name}\ndefault: deny\n")
    release = before_its_scripts(page, f"/policies/history/{name}/")
    page.get_by_text("Changes").first.click()
    release()
    expect(page.locator(".diff ins").first).to_contain_text("default: deny")
    assert page.locator("details:not([open]) .diff").count() == 0


def test_a_hold_is_added_to_the_office_starter_without_yaml(instance, open_page):
    name, group = unique("office"), unique("finance")
    instance.publish(starters()["office-assistant"].replace("id: office-assistant", f"id: {name}"))
    clerk = instance.user("reviewer", groups=[group])
    page = open_page(instance, instance.user("admin"), f"/policies/edit/{name}/")
    form, dialog, findings = page.locator("#rule-form"), page.get_by_role("dialog"), page.locator("#findings")
    form.get_by_label("Decision").select_option("needs_approval")
    form.get_by_label("Tools").fill("send_money")
    form.get_by_label("Argument").first.fill("amount")
    form.get_by_label("Test").first.select_option("gt")
    form.get_by_label("Value").first.fill("500")
    form.get_by_label("Reviewers’ group").select_option(group)
    form.get_by_label("Place").select_option("last")
    expect(page.locator("#proposal")).to_contain_text("It never applies there")
    form.get_by_label("Place").select_option("")
    expect(page.locator("#proposal")).to_contain_text("It would go before paid-before")
    expect(page.locator("#proposal")).to_contain_text("does not ask all that they do")
    form.get_by_label("Place").select_option("before small-payments")
    form.get_by_role("button").click()
    expect(findings).to_contain_text("a large payment needs two people fails")

    page.get_by_role("button", name="Change a large payment needs two people").click()
    dialog.get_by_label("Decided by").select_option("=hold-send-money")
    dialog.get_by_label("Arguments, as JSON").fill("{amount: 600}")
    dialog.get_by_role("button", name="Save").click()
    expect(dialog).to_contain_text("The arguments are not valid JSON")
    dialog.get_by_label("Arguments, as JSON").fill('{"amount": 600}')
    dialog.get_by_role("button", name="Save").click()
    expect(findings).to_contain_text("tests pass")

    page.get_by_role("button", name="Change large-payments").click()
    dialog.get_by_label("Value").first.fill("2000")
    dialog.get_by_label("Place").select_option("before hold-send-money")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#rules tbody tr").nth(1)).to_contain_text("more than 2000")
    page.get_by_role("button", name="Move soft-delete up").click()
    expect(page.locator("#rules tbody tr").nth(3)).to_contain_text("soft-delete")
    expect(page.get_by_role("button", name="Move soft-delete up")).to_be_focused()
    page.get_by_role("button", name="Remove cap-results").click()
    expect(page.locator("#rule-cap-results")).to_have_count(0)
    page.get_by_role("button", name="Add a test").click()
    dialog.get_by_label("Tool", exact=True).fill("wipe")
    dialog.get_by_label("Expected decision").select_option("deny")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#tests tbody tr").last).to_contain_text("wipe")

    page.locator("#try-tool").fill("send_money")
    page.locator("#try-args").fill('{"amount": 600}')
    page.get_by_role("button", name="Try").click()
    expect(page.locator("#approvers")).to_contain_text(f"1 reviewer of {group}, within 15 min. {clerk} could")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published. The next call")).to_be_visible()
    page.get_by_role("link", name="In force").click()
    expect(page.locator("#rule-hold-send-money")).to_contain_text(group)


def test_a_second_tab_neither_overwrites_nor_discards_the_draft(instance, open_page):
    name, first = opened(instance, open_page)
    second = first.context.new_page()
    second.on("dialog", lambda dialog: dialog.accept())
    second.goto(first.url)
    text = first.get_by_label("Policy text").input_value()
    first.get_by_label("Policy text").fill(text + "# first\n")
    expect(first.locator("#save-state")).to_contain_text("Draft saved")

    second.get_by_role("button", name="Discard draft").click()
    expect(second.locator("#refused")).to_contain_text(
        "Not discarded. You have changed this draft in another"
    )
    second.get_by_label("Policy text").fill(text + "# second\n")
    expect(second.locator("#other-tab ins")).to_have_text("# second")
    expect(second.locator("#save-state")).to_have_text("Not saved")
    first.reload()
    expect(first.get_by_label("Policy text")).to_have_value(text + "# first\n")

    second.get_by_role("button", name="Keep this tab’s text").click()
    expect(second.locator("#save-state")).to_contain_text("Draft saved")
    first.get_by_role("button", name="Publish").click()
    expect(first.locator("#other-tab del")).to_have_text("# second")
    expect(first.get_by_label("Policy text")).to_have_value(text + "# first\n")


def test_the_editor_saves_and_publishes_after_a_sign_in_in_another_tab(instance, open_page):
    name, admin = instance.publish(f"id: {unique('office')}\n"), instance.user("admin")
    page = open_page(instance, admin, f"/policies/edit/{name}/")
    other = page.context.new_page()
    other.goto("/logout/")
    other.get_by_role("main").get_by_role("button", name="Sign out").click()
    other.wait_for_url("**/login/**")
    page.get_by_label("Policy text").fill(f"id: {name}\nrules: [{{id: typed, decision: deny}}]\n")
    expect(page.locator("#save-state")).to_contain_text("Not saved: sign in")
    other.goto(instance.login_link(admin))
    expect(page.locator("#save-state")).to_contain_text("Draft saved")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published. The next call")).to_be_visible()
    expect(page.locator("#rule-typed")).to_be_visible()


def test_a_change_to_an_import_is_previewed_on_its_importers_and_reaches_them(instance, open_page):
    common, app = unique("common"), unique("app")
    instance.publish(f"id: {common}\nrules: []\n")
    text = f'id: {app}\nrules: [{{"@import": {common}}}, {{id: rest, decision: allow}}]\n'
    instance.python("publish(text, by=BY)", text=text)
    page = open_page(instance, instance.user("admin"), f"/policies/edit/{common}/")
    source = page.get_by_label("Policy text")
    expect(page.locator("#importers")).to_contain_text(f"Imported by {app}")
    with instance.gate(app) as gate:
        assert gate.authorize("wipe").allowed
        eventually(lambda: [r for r in instance.records(decision="allow") if r["policy"]["id"] == app])
        denying = f"id: {common}\nrules: [{{id: rest, when: {{tool: wipe}}, decision: deny}}]\n"
        source.fill(denying)
        expect(page.locator("#findings")).to_contain_text(
            f"In {app}, which imports this: id: duplicate rule id"
        )
        source.fill(denying.replace("rest", "no-wiping"))
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("#preview")).to_contain_text("1 of 1 call would change from the version in force")
        expect(page.locator(".flip")).to_contain_text(f"under {app}")

        page.get_by_label("Also republish its importers").uncheck()
        page.get_by_role("button", name="Publish", exact=True).click()
        expect(page.get_by_text(f"The agents of {app} are still judged by")).to_be_visible()
        page.goto(f"/policies/history/{app}/")
        page.locator("#outdated").get_by_role("link", name=common).click()
        assert gate.authorize("wipe").allowed
        page.get_by_role("button", name="Republish the importers").click()
        expect(page.get_by_text(f"also under {app}")).to_be_visible()
        assert not gate.authorize("wipe").allowed

        page.get_by_role("link", name="Edit").click()
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("#preview")).to_contain_text("No change in")
        page.get_by_role("button", name="Remove no-wiping").click()
        expect(page.locator("#rule-no-wiping")).to_have_count(0)
        page.get_by_role("button", name="Preview").click()
        expect(page.locator(".flip summary")).to_contain_text("deny → allow")
        page.get_by_role("button", name="Publish", exact=True).click()
        expect(page.get_by_text(f"also under {app}")).to_be_visible()
        assert gate.authorize("wipe").allowed
