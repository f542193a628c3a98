"""What the environment's variables mean for signing in."""

import runpy

import pytest

from custos.errors import InvalidInput
from custos_site.settings import signin


@pytest.fixture
def settings_from(monkeypatch):
    def load(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(f"CUSTOS_{name}", value)
        return runpy.run_path(signin.__file__)

    return load


def test_mail_is_encrypted_unless_that_is_turned_off(settings_from):
    found = settings_from(SMTP_HOST="mail.example.com")
    assert (found["CUSTOS_MAIL"], found["EMAIL_USE_TLS"], found["EMAIL_PORT"]) == (True, True, 587)


@pytest.mark.parametrize("given", [{"SMTP_SECURITY": "TLS"}, {"SMTP_PORT": "465"}])
def test_port_465_and_tls_imply_each_other(settings_from, given):
    found = settings_from(SMTP_HOST="mail.example.com", **given)
    assert (found["EMAIL_USE_SSL"], found["EMAIL_USE_TLS"], found["EMAIL_PORT"]) == (True, False, 465)


@pytest.mark.parametrize("url, proxies", [("https://custos.example.com", 1), ("http://127.0.0.1:8787", 0)])
def test_an_https_address_implies_one_proxy(settings_from, monkeypatch, url, proxies):
    monkeypatch.setattr("custos_site.settings.network.CUSTOS_PUBLIC_URL", url)
    assert settings_from()["CUSTOS_TRUSTED_PROXIES"] == proxies


@pytest.mark.parametrize("tail", ["", "/", "/.well-known/openid-configuration"])
def test_the_issuer_may_be_given_as_its_discovery_address(settings_from, tail):
    found = settings_from(OIDC_ISSUER=f"https://id.example.com/realm{tail}", OIDC_CLIENT_ID="custos")
    assert found["CUSTOS_OIDC"]["issuer"] == "https://id.example.com/realm"


@pytest.mark.parametrize(
    "given, named",
    [
        ({"SMTP_PORT": "smtp"}, "CUSTOS_SMTP_PORT"),
        ({"SMTP_PORT": "99999"}, "1 to 65535"),
        ({"SMTP_SECURITY": "ssl"}, "starttls, tls, none"),
        ({"TRUSTED_PROXIES": "-1"}, "CUSTOS_TRUSTED_PROXIES"),
        ({"SESSION_HOURS": "0"}, "CUSTOS_SESSION_HOURS"),
        ({"OIDC_ISSUER": "https://id.example.com"}, "CUSTOS_OIDC_CLIENT_ID"),
        ({"OIDC_ISSUER": "http://id.example.com", "OIDC_CLIENT_ID": "custos"}, "https://"),
    ],
)
def test_a_bad_value_stops_the_start_and_is_named(settings_from, given, named):
    with pytest.raises(InvalidInput, match=named):
        settings_from(**given)
