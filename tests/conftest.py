"""Real parts for the tests: a running installation, and Chromium."""

import os

import pytest

from tests.ledger.isolation import ledger_can_be_flushed  # noqa: F401
from tests.support import migrated
from tests.support.instance import Instance
from tests.support.programs import lacks, program  # noqa: F401

QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def django_db_keepdb(django_db_modify_db_settings):
    """Start the in-process SQLite database from a migrated copy. It goes with its temporary home."""
    from django.conf import settings

    if not settings.CUSTOS_CLUSTER:
        migrated.copy_sqlite(settings.DATABASES["default"]["TEST"]["NAME"])
    return not settings.CUSTOS_CLUSTER


@pytest.fixture(scope="session")
def instance(tmp_path_factory):
    """One installation for all tests that can share it. Give users, agents and policies unique names."""
    with Instance(tmp_path_factory.mktemp("instance")) as running:
        yield running


@pytest.fixture
def own_instance(tmp_path):
    """An installation that the test may stop, pause or break."""
    with Instance(tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def playwright():
    """Per module, because it occupies the main thread's event loop, which async tests need."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with sync_playwright() as driver:
        yield driver


def launch_chromium(playwright, *flags):
    path = os.environ.get("CUSTOS_TEST_CHROMIUM") or program("chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=path, args=[*QUIET_CHROMIUM, *flags])


@pytest.fixture(scope="module")
def browser(playwright):
    with launch_chromium(playwright) as running:
        yield running


@pytest.fixture
def open_page(browser):
    """`open_page(instance, user, path, **context_options)`: a page in a browser of that user's own.

    The test fails if a page throws or breaks the content security policy.
    """
    contexts, faults = [], []

    def open_page(instance, user=None, path="/", **options):
        contexts.append(browser.new_context(base_url=instance.url, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        if user:
            page.goto(instance.login_link(user))
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
