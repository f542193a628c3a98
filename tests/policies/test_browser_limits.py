"""References, limits, `after` and sequences in the editor, in Chromium."""

from playwright.sync_api import expect

from tests.support.instance import eventually, unique


def opened(instance, open_page, rules="default: allow\n"):
    name = instance.publish(f"id: {unique('shop')}\n{rules}")
    return name, open_page(instance, instance.user("admin"), f"/policies/edit/{name}/")


def tried(page, text):
    page.get_by_role("button", name="Try").click()
    expect(page.locator("#tried")).to_contain_text(text)


def test_a_rule_with_a_reference_and_an_earlier_call_is_added_and_tried(instance, open_page):
    _, page = opened(instance, open_page, "rules: []\n")
    form = page.locator("#rule-form")
    form.get_by_label("Tools").fill("buy")
    form.get_by_label("Argument", exact=True).first.fill("customer")
    form.get_by_label("Value").first.fill("$user.id")
    form.get_by_label("Earlier in the session").select_option("after")
    form.get_by_label("Earlier call of").fill("buy_quote")
    form.get_by_label("With the same arguments").fill("item = sku")
    form.get_by_label("Within").fill("1h")
    form.get_by_role("button").click()
    expect(page.locator("#rule-allow-buy")).to_contain_text("the value in user.id")
    source = page.get_by_label("Policy text")
    assert "after: {tool: buy_quote, same: {args.item: args.sku}, within: " in source.input_value()
    source.fill(source.input_value() + "  - {id: quotes, when: {tool: buy_quote}, decision: allow}\n")

    form = page.locator("#try-form")
    page.locator("#try-tool").fill("buy")
    page.locator("#try-args").fill('{"customer": "kim", "sku": "A7"}')
    form.get_by_text("User, agent and more").click()
    form.get_by_label("User", exact=True).fill("kim")
    tried(page, "Denied")
    form.get_by_text("Earlier calls in the session").click()
    page.locator("#try-tool0").fill("buy_quote")
    page.locator("#try-args0").fill('{"item": "A7"}')
    tried(page, "Allowed")
    page.locator("#try-wait0").fill("2h")
    tried(page, "Denied")


def test_a_limit_is_added_tested_previewed_and_seen_filling(instance, open_page):
    name, page = opened(instance, open_page)
    instance.python("from policies.actions import set_input_log; set_input_log(name, 1, by=BY)", name=name)
    key = instance.agent(name, name)

    def refund(amount):
        return instance.api(key, "POST", "calls", {"tool": "refund", "args": {"amount": amount}}).json()

    assert [refund(500)["decision"] for _ in range(3)] == ["allow"] * 3
    dialog = page.locator("#entry")
    page.get_by_role("button", name="Add a limit").click()
    for label, value in {"Tools": "refund", "Add up": "amount", "At most": "1000", "Per": "24h"}.items():
        dialog.get_by_label(label, exact=True).fill(value)
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#limits")).to_contain_text("at most 1,000 of args.amount in 24h")

    page.get_by_role("button", name="Add a test").click()
    dialog.get_by_label("Name").fill("the third is refused")
    dialog.get_by_text("Earlier calls in the session").click()
    for row in "", "0":
        page.locator(f"#test-tool{row}").fill("refund")
        page.locator(f"#test-args{row}").fill('{"amount": 500}')
    dialog.get_by_label("Expected decision").select_option("deny")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#tests")).to_contain_text("Call 2: expected deny, got allow")
    page.get_by_role("button", name="Change the third is refused").click()
    page.locator("#test-times0").fill("2")
    dialog.get_by_role("button", name="Save").click()
    expect(page.locator("#tests")).to_contain_text("passes")

    eventually(lambda: len([r for r in instance.records(tool="refund") if r["policy"]["id"] == name]) == 3)
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview")).to_contain_text("1 of 3 calls would change")
    expect(page.locator(".flip")).to_contain_text("limit limit-refund")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published. The next call")).to_be_visible()

    refund(750)
    page.goto(f"/agents/?q={name}")
    page.get_by_role("link", name=name).click()
    expect(page.locator("#limits")).to_contain_text("750 of 1,000 used in the last 24h")
    expect(page.get_by_role("meter", name="limit-refund")).to_have_attribute("value", "75")


def test_a_stored_text_that_would_become_a_reference_is_named_until_it_is_published(instance, open_page):
    name = unique("a-old")
    text = f"id: {name}\nrules: [{{id: own, when: {{args.to: $user.id}}, decision: allow}}]\n"
    instance.python(
        "from custos.policy import load_snapshot\n"
        "from custos.protocol.canonical import sha256\n"
        "from policies.actions import publish_loaded\n"
        "publish_loaded(load_snapshot(sha256(text.encode()), lambda _, data=text.encode(): data), by=BY)",
        text=text,
    )
    page = open_page(instance, instance.user("admin"), "/policies/")
    expect(page.get_by_role("row", name=name)).to_contain_text("would become a reference")
    page.goto(f"/policies/edit/{name}/")
    expect(page.locator("#findings")).to_contain_text("$user.id")
    page.get_by_role("button", name="Publish").click()
    expect(page.get_by_text("Published. The next call")).to_be_visible()
    expect(page.locator("#findings")).not_to_contain_text("$user.id")


def test_the_forms_offer_the_names_of_the_agents_tools(instance, open_page):
    name, page = opened(instance, open_page)
    tool = {"name": "refund", "inputSchema": {"type": "object", "properties": {"amount": {"type": "number"}}}}
    instance.api(instance.agent(name), "POST", "tools", {"server": name, "tools": [tool]}).raise_for_status()
    page.reload()
    for field, offered in ("#add-tools", "refund"), ("#try-tool", "refund"), ("#add-argument0", "amount"):
        assert page.locator(field).evaluate("input => [...input.list.options].map(o => o.value)") == [offered]
