import ssl
import subprocess

from aiosmtpd.controller import Controller

from approvals.notifications import actions, transports
from tests.accounts.conftest import Mailbox
from tests.conftest import program
from tests.notifications.receiver import Receiver, log
from tests.support.instance import free_port

SELF_SIGNED = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"


def test_nothing_is_sent_until_the_certificate_is_trusted(add, deliver, settings, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [program("openssl"), *SELF_SIGNED.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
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
                monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    finally:
        smtp.stop()
    assert log()[:2] == [("failed", "the server's certificate is not trusted")] * 2
