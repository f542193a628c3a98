"""axe-core on every page of `routes` and what only a form leads to: light on a desktop, dark on a phone."""

from pathlib import Path

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe

from tests.accounts.steps import code_for
from tests.site.routes import ANYONE, ROUTES
from tests.support.instance import PASSWORD, Instance, eventually

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
LOOKS = [("light", DESKTOP), ("dark", PHONE)]
# Preloading would copy our stylesheets into inline ones, which the content security policy forbids.
FIND = """async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
    .filter((found) => ["serious", "critical"].includes(found.impact))
    .flatMap((found) => found.nodes.map((node) => `${found.id}: ${node.html.slice(0, 160)}`))"""
OVERFLOWS = "document.documentElement.scrollWidth > document.documentElement.clientWidth"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Instance(tmp_path_factory.mktemp("accessibility")) as instance:
        yield instance


@pytest.fixture(scope="module")
def values(site):
    build = "import sys; sys.path.append(root); from tests.site import scene; result = scene.build()"
    built = site.python(build, root=str(Path(__file__).parents[2]))
    busy = "from ledger.models import Job; result = any(job.is_open for job in Job.objects.all())"
    eventually(lambda: not site.python(busy), timeout=90, interval=0.5)
    return built


@pytest.fixture(scope="module")
def with_every_role(site, values):
    """A browser's saved state. Following a login link for each test would load the overview each time."""
    cookie = httpx.get(site.login_link("all"), trust_env=False).cookies["custos_session"]
    return {"cookies": [{"name": "custos_session", "value": cookie, "url": site.url}]}


def faults(page):
    page.wait_for_load_state()
    # The queue's script is imported after the page has loaded, and its buttons are faded until then.
    page.wait_for_selector("#queue:not([data-ready])", state="detached")
    page.evaluate(Axe().axe_script)
    found = []
    for scheme, size in LOOKS:
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        page.set_viewport_size(size)
        here = page.evaluate(FIND) + ["the page scrolls sideways"] * page.evaluate(OVERFLOWS)
        found += [f"{scheme}, {size['width']} px: {fault}" for fault in here]
    page.set_viewport_size(DESKTOP)
    return found


def test_the_first_admins_page(site, open_page):
    """First in this file: the scene has an admin."""
    page = open_page(site, path=site.first_admin_link)
    assert page.get_by_role("heading", name="Create the first admin").is_visible()
    assert faults(page) == []


@pytest.mark.parametrize("row", [row for row in ROUTES if row.kind == "page"], ids=lambda row: row.address)
def test_a_page(site, values, with_every_role, open_page, row):
    address = row.address.format(**values)
    page = open_page(site, path="/healthz", storage_state=None if row.who == ANYONE else with_every_role)
    assert page.goto(address).status == 200 and page.url == site.url + address
    assert faults(page) == []


@pytest.mark.parametrize("user, address, status", [(None, "/nowhere/", 404), ("outsider", "/users/", 403)])
def test_an_error_page(site, values, open_page, user, address, status):
    page = open_page(site, user, "/healthz")
    assert page.goto(address).status == status
    assert faults(page) == []


def test_a_new_key(site, values, open_page):
    page = open_page(site, "all", f"/agents/{values['agent']}/")
    page.get_by_role("button", name="Make a new key").click()
    page.locator("#secret").wait_for()
    assert faults(page) == []


def test_setting_up_and_using_a_second_factor(site, values, open_page):
    name = site.user("auditor")
    page = open_page(site, name, "/account/2fa/on/")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Confirm").click()
    secret = page.locator("#totp-secret").text_content()
    found = faults(page)
    page.get_by_label("Authenticator code").fill(code_for(secret))
    page.get_by_role("button", name="Turn on").click()
    page.locator("#codes").wait_for()
    found += faults(page)
    page.goto(site.login_link(name))
    page.get_by_label("Code").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    page.get_by_text("Incorrect code").wait_for()
    assert found + faults(page) == []


def test_a_fault_would_be_found(site, open_page):
    page = open_page(site, path="/login/")
    page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert sum("button-name" in fault for fault in faults(page)) == len(LOOKS)
