"""Real nginx on loopback, with deploy/nginx.conf and a certificate of our own."""

import ipaddress
import os
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.conftest import program
from tests.support.cluster import Service

EXAMPLE = Path(__file__).parents[2] / "deploy" / "nginx.conf"
SPOOLS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def make_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Custos tests")
    day, names = timedelta(days=1), [x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "privkey.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    (folder / "fullchain.pem").write_bytes(certificate.public_bytes(pem))
    return folder / "fullchain.pem"


class Nginx(Service):
    """`changes` replaces pieces of the example's text."""

    def __init__(self, upstream_port, certificate, changes=None, port=None):
        self.program = program("nginx", "/usr/sbin/nginx")
        super().__init__()
        self.port = port or self.port
        self.url = f"https://127.0.0.1:{self.port}"
        site = EXAMPLE.read_text()
        for old, new in {
            "127.0.0.1:8787": f"127.0.0.1:{upstream_port}",
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/ssl/custos": str(certificate.parent),
            "/var/log/nginx": str(self.folder),
            **(changes or {}),
        }.items():
            assert old in site
            site = site.replace(old, new)
        spools = "".join(f"{kind}_temp_path {kind};" for kind in SPOOLS)
        user = "user root;" if os.geteuid() == 0 else ""
        main = f"{user} daemon off; pid pid; error_log stderr warn; events {{}}"
        (self.folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {spools}\n{site} }}")

    def command(self):
        return [self.program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    @property
    def has_spooled(self):
        return "buffered to a temporary file" in (self.folder / "log").read_text()
