import pytest

from tests.conftest import lacks, launch_chromium


@pytest.fixture(scope="module")
def browser(playwright):
    with launch_chromium(playwright, "--enable-features=WebMCP") as running:
        yield running


def need_webmcp(page):
    if not page.evaluate("'modelContext' in document"):
        lacks("a Chromium with document.modelContext")
