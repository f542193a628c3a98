import base64
import hmac
import ssl
import subprocess

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from playwright.sync_api import expect

from approvals.notifications import actions, transports
from tests.accounts.conftest import Mailbox
from tests.conftest import program
from tests.notifications.receiver import Receiver, log
from tests.support.instance import Instance, eventually, free_port

SELF_SIGNED = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"


@pytest.fixture
def tls(tmp_path):
    """A server's context. Its self-signed certificate is `tmp_path / "certificate.pem"`."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [program("openssl"), *SELF_SIGNED.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls


def test_nothing_is_sent_until_the_certificate_is_trusted(add, deliver, settings, tls, tmp_path, monkeypatch):
    monkeypatch.setattr(transports, "_trust", ssl.create_default_context)
    settings.CUSTOS_MAIL, settings.EMAIL_HOST, settings.EMAIL_PORT = True, "127.0.0.1", free_port()
    mailbox = Mailbox()
    smtp = Controller(mailbox, "127.0.0.1", settings.EMAIL_PORT, tls_context=tls, ready_timeout=30)
    smtp.start()
    try:
        with Receiver(tls) as https:
            destinations = add(address=https.url), add("email")
            for arrived in 0, 1:
                for destination in destinations:
                    actions.send_test(destination.pk, by="root")
                deliver()
                assert (len(https.posts), len(mailbox)) == (arrived, arrived)
                monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    finally:
        smtp.stop()
    assert log()[:2] == [("failed", "the server's certificate is not trusted")] * 2


class Guarded(Mailbox):
    """A mail server that knows one password, and refuses one address."""

    password = b"right"

    def authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"custos", self.password), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "550 unknown" if address.startswith("gone") else "250 OK"


def test_a_real_worker_signs_in_over_starttls_and_posts_over_https(tls, tmp_path, open_page):
    mailbox, port = Guarded(), free_port()
    strict = {"require_starttls": True, "auth_required": True, "authenticator": mailbox.authenticate}
    smtp = Controller(mailbox, "127.0.0.1", port, tls_context=tls, ready_timeout=30, **strict)
    env = {
        "CUSTOS_SMTP_HOST": "127.0.0.1",
        "CUSTOS_SMTP_PORT": str(port),
        "CUSTOS_SMTP_USER": "custos",
        "CUSTOS_SMTP_PASSWORD": "right",
        "SSL_CERT_FILE": str(tmp_path / "certificate.pem"),
        "no_proxy": "127.0.0.1",
    }
    smtp.start()
    try:
        with Receiver(tls) as https, Instance(tmp_path, env=env) as site:
            page = open_page(site, site.user("admin"), "/notifications/new/webhook/")
            page.get_by_label("Name").fill("hook")
            page.get_by_label("URL").fill(https.url)
            page.get_by_role("button", name="Add destination").dblclick()
            expect(page.locator("#secret")).to_contain_text("whsec_")
            page.get_by_role("link", name="Done").click()
            page.once("dialog", lambda question: question.accept())
            page.get_by_role("button", name="Make a new secret").click()
            secret = page.locator("#secret").inner_text().strip()
            page.reload()  # The secret that was shown must stay the one that signs.

            page.goto("/notifications/new/email/")
            page.get_by_label("Name").fill("team")
            page.get_by_label("Mail addresses").fill("team@example.com, gone@example.com")
            page.get_by_role("button", name="Add destination").click()
            row = page.get_by_role("row").filter(has_text="team@example.com")
            expect(row).to_be_visible()
            key = site.agent("version: 1\nid: told\ndefault: needs_approval\nrules: []\n")
            site.api(key, "POST", "calls", {"tool": "pay"})
            [post] = eventually(lambda: https.posts)
            signed = "{webhook-id}.{webhook-timestamp}.".format(**post.headers).encode() + post.body
            mac = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
            assert post.headers["webhook-signature"] == f"v1,{base64.b64encode(mac).decode()}"
            assert "pay" in eventually(lambda: mailbox)[0].get_content()
            eventually(lambda: page.reload() and "some addresses fail" in row.inner_text())

            mailbox.password = b"changed"
            row.get_by_role("button", name="Send a test").click()
            expect(page.get_by_text("The mail server refused the user or password")).to_be_visible()
    finally:
        smtp.stop()
