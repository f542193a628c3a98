"""The example shop, with its backend and a running Custos."""

import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.mcp.support import Setup, serving
from tests.support.instance import eventually, free_port
from tests.webmcp.conftest import need_webmcp

EXAMPLE = Path(__file__).parents[2] / "examples" / "webmcp"


def test_the_shop_allows_denies_holds_and_cancels(tmp_path, instance, browser):
    setup, port = Setup(tmp_path, (EXAMPLE / "policy.yaml").read_text(), instance), free_port()
    with (
        serving([sys.executable, EXAMPLE / "backend.py", port], port, setup.env),
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        need_webmcp(page)
        answer = expect(page.locator("#answer"))
        answer.to_have_text("Ready.", timeout=30_000)

        page.click("text=Add 2 ")
        answer.to_contain_text('"added":2', timeout=30_000)
        page.click("text=Empty the cart")
        answer.to_contain_text("only the customer", timeout=30_000)
        page.click("text=Add 50")
        setup.vote("approve", args={"item": "tea", "quantity": 20})
        answer.to_contain_text('"added":20', timeout=30_000)
        assert page.locator("li").all_inner_texts() == ["2 × tea", "20 × tea"]

        with page.expect_request("**/gate/wait"):
            page.click("text=Add 50")
        page.reload()
        assert eventually(lambda: not setup.cards())
    assert len(setup.records("outcome")) == 2
