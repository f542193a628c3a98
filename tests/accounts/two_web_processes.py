"""On the cluster profile, sends a browser's requests to two web processes in turn."""

import os
import socket
from types import SimpleNamespace

import pytest

from tests.approvals.conftest import second_web  # noqa: F401
from tests.conftest import program
from tests.operations.nginx import SPOOLS, Service


class Balancer(Service):
    def __init__(self, *urls):
        self.program = program("nginx", "/usr/sbin/nginx")
        super().__init__()
        user = "user root;" if os.geteuid() == 0 else ""
        servers = "".join(f"server {url.removeprefix('http://')};" for url in urls)
        (self.folder / "nginx.conf").write_text(f"""
            {user} daemon off; pid pid; error_log stderr warn; events {{}}
            http {{
                access_log off; {"".join(f"{kind}_temp_path {kind};" for kind in SPOOLS)}
                client_max_body_size 0;
                upstream web {{ {servers} }}
                server {{
                    listen 127.0.0.1:{self.port};
                    location / {{
                        proxy_pass http://web;
                        proxy_http_version 1.1;
                        proxy_set_header Host $http_host;
                        proxy_set_header Upgrade $http_upgrade;
                        proxy_set_header Connection $http_connection;
                    }}
                }}
            }}""")

    def command(self):
        return [self.program, "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()


@pytest.fixture(scope="session")
def balanced(instance, second_web):  # noqa: F811
    """The shared installation, as a browser reaches it. The embedded profile has one web process."""
    if not second_web:
        yield instance
        return
    with Balancer(instance.url, second_web) as balancer:
        yield SimpleNamespace(url=f"http://127.0.0.1:{balancer.port}", login_link=instance.login_link)


@pytest.fixture
def open_page(open_page, request):
    """The usual `open_page`, through the balancer if the page is on the shared installation."""

    def through_balancer(site, *args, **options):
        if "instance" in request.fixturenames and site is request.getfixturevalue("instance"):
            site = request.getfixturevalue("balanced")
        return open_page(site, *args, **options)

    return through_balancer
