import runpy

import pytest

from custos.errors import InvalidInput
from custos_site.settings import network


def settings_for(monkeypatch, url):
    monkeypatch.setenv("CUSTOS_PUBLIC_URL", url)
    return runpy.run_path(network.__file__)


@pytest.mark.parametrize(
    ("typed", "origin", "host"),
    [
        (" HTTPS://Custos.Example.com:443/ ", "https://custos.example.com", "custos.example.com"),
        ("https://bücher.example:8443", "https://xn--bcher-kva.example:8443", "xn--bcher-kva.example"),
        ("http://[::1]:80", "http://[::1]", "[::1]"),
    ],
)
def test_it_is_spelt_as_a_browser_spells_an_origin(monkeypatch, typed, origin, host):
    found = settings_for(monkeypatch, typed)
    assert found["CSRF_TRUSTED_ORIGINS"] == [found["CUSTOS_PUBLIC_URL"]] == [origin]
    assert found["ALLOWED_HOSTS"][0] == host
    assert found.get("SESSION_COOKIE_SECURE", False) == origin.startswith("https")


@pytest.mark.parametrize(
    "typed",
    [
        *("custos.example.com", "ftp://example.com", "https://", '"https://example.com"', "https://[::1"),
        *("https://example.com/custos", "https://example.com?a", "https://ana@example.com"),
        *("https://example.com:port", "https://example.com:99999", "https://*", "https://.example.com"),
    ],
)
def test_anything_else_is_refused_by_name(monkeypatch, typed):
    with pytest.raises(InvalidInput, match="CUSTOS_PUBLIC_URL"):
        settings_for(monkeypatch, typed)
