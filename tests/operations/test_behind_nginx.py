"""Behind real nginx with TLS, with CUSTOS_PUBLIC_URL as the only setting."""

import json
import re
import socket as sockets
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from custos import Gate
from tests.agent_api.conftest import Client
from tests.operations.nginx import Nginx, make_certificate
from tests.support.instance import PASSWORD, Instance, eventually, free_port

TIMEOUT = "proxy_read_timeout 3660s"
LARGE = "x" * (16 * 2**20 - 100)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def tls(certificate):
    return ssl.create_default_context(cafile=certificate)


@pytest.fixture(scope="module")
def site(tmp_path_factory, certificate):
    port = free_port()
    env = {"CUSTOS_PUBLIC_URL": f"https://127.0.0.1:{port}", "SSL_CERT_FILE": str(certificate)}
    with (
        Instance(tmp_path_factory.mktemp("proxied"), env=env) as instance,
        Nginx(instance.port, certificate, port=port) as instance.nginx,
    ):
        yield instance


@pytest.fixture
def web(site, tls):
    with httpx.Client(base_url=site.nginx.url, verify=tls, trust_env=False, timeout=60) as client:
        yield client


def socket(nginx, certificate, path, headers, **options):
    tls = ssl.create_default_context(cafile=certificate)
    # This threaded client reads 1.3's session tickets while it writes, and may lose its request.
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    url = f"wss://127.0.0.1:{nginx.port}{path}"
    return connect(url, ssl=tls, additional_headers=headers, proxy=None, ping_interval=None, **options)


@pytest.fixture(scope="module", autouse=True)
def idle(site, certificate, tls):
    """Sockets that send nothing, behind a 25-second timeout. They idle while the other tests run."""
    with Nginx(site.port, certificate, {TIMEOUT: "proxy_read_timeout 25s"}) as nginx:
        link = site.login_link(site.user("reviewer"))
        cookie = httpx.get(link, verify=tls, trust_env=False).cookies["custos_session"]
        key, cookies = {"Authorization": f"Bearer {Client(site).key}"}, {"Cookie": f"custos_session={cookie}"}
        with (
            socket(nginx, certificate, "/api/v1/stream", key) as agent,
            socket(nginx, certificate, "/approvals/live", cookies, origin=site.nginx.url) as queue,
        ):
            yield time.monotonic(), agent, queue


def test_signing_in_needs_this_origin_and_sets_secure_cookies(site, web):
    form = {"login": site.user("admin"), "password": PASSWORD}
    page = web.get("/login/")
    assert "max-age=31536000" in page.headers["Strict-Transport-Security"]
    form["csrfmiddlewaretoken"] = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[0]
    for origin in site.url, site.nginx.url.replace("https", "http"):
        assert web.post("/login/", data=form, headers={"Origin": origin}).status_code == 403
    assert web.post("/login/", data=form, headers={"Origin": site.nginx.url}).status_code == 302
    secure = {cookie.name for cookie in web.cookies.jar if cookie.secure}
    assert {"custos_session", "custos_csrf", "custos_browser"} <= secure
    assert web.get("/users/").status_code == 200


def test_links_lead_to_the_proxy_and_stay_out_of_its_log(site, web):
    assert site.first_admin_link.startswith(f"{site.nginx.url}/welcome/")
    assert site.http.get("/login/").headers["Location"] == f"{site.nginx.url}/login/"
    assert web.get("/api/v1/openapi.json").json()["servers"] == [{"url": site.nginx.url}]
    link = site.login_link(site.user("auditor"))
    web.get(link)
    web.get("/healthz", headers={"Referer": link})
    log = site.nginx.folder / "custos.log"
    eventually(lambda: "/healthz" in log.read_text())
    assert "/welcome/" in log.read_text() and link.split("/")[-2] not in log.read_text()


def test_a_link_that_is_opened_while_custos_is_down_stays_out_of_the_error_log(certificate, tls):
    with reserve_port() as closed, Nginx(closed.getsockname()[1], certificate) as nginx:
        for path in "/welcome/secret1/", "/login/":
            assert httpx.get(nginx.url + path, verify=tls, trust_env=False).status_code == 502
        log = (nginx.folder / "log").read_text()
    assert "/login/" in log and "secret1" not in log


def reserve_port():
    (unheard := sockets.socket()).bind(("127.0.0.1", 0))
    return unheard


def test_a_socket_from_another_origin_is_refused(site, certificate, web):
    web.get(site.login_link(site.user("reviewer")))
    cookie = {"Cookie": f"custos_session={web.cookies['custos_session']}"}
    with (
        pytest.raises(InvalidStatus),
        socket(site.nginx, certificate, "/approvals/live", cookie, origin=site.url),
    ):
        pass


def test_a_held_call_and_the_queue_outlive_a_proxy_that_cuts_idle_sockets(
    site, certificate, open_page, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        Nginx(site.port, certificate, {TIMEOUT: "proxy_read_timeout 3s"}) as nginx,
        Gate.connect(nginx.url, Client(site).key) as gate,
        ThreadPoolExecutor() as pool,
    ):
        page = open_page(site, site.user("reviewer"), f"{nginx.url}/approvals/", ignore_https_errors=True)
        ran, log = [], nginx.folder / "custos.log"
        eventually(lambda: page.wait_for_timeout(100) or "/approvals/live 101" in log.read_text())
        call = pool.submit(gate.call, "pay_patiently", {"n": 7}, lambda n: ran.append(n))
        card = page.locator("article", has_text="pay_patiently")
        card.wait_for()
        eventually(lambda: page.wait_for_timeout(100) or "/api/v1/stream 101" in log.read_text())
        card.get_by_role("button", name="Approve").first.click()
        assert call.result(30).status == "claimed" and ran == [7]


@pytest.mark.parametrize("as_shipped", [True, False], ids=["as shipped", "with nginx's defaults"])
def test_16_mib_pass_both_ways_without_touching_nginx_s_disk(site, certificate, tls, as_shipped):
    agent = Client(site)
    body = json.dumps({"tool": "delete", "args": {"text": LARGE}}).encode()  # Redirected, so it comes back.
    changes = {} if as_shipped else {"proxy_request_buffering off;": "", "proxy_max_temp_file_size 0;": ""}
    with Nginx(site.port, certificate, changes) as nginx:
        options = {"headers": {"Authorization": f"Bearer {agent.key}"}, "verify": tls, "trust_env": False}
        for content in body, iter([body]):  # With a length, and chunked.
            with httpx.stream(
                "POST", f"{nginx.url}/api/v1/calls", content=content, timeout=60, **options
            ) as r:
                time.sleep(0.3)  # A slow reader is what makes nginx spool an answer.
                assert json.loads(r.read())["args"]["text"] == LARGE
        assert nginx.has_spooled != as_shipped


def test_django_s_deployment_check_is_clean(site):
    command = [sys.executable, Path(__file__).parents[2] / "manage.py", "check", "--deploy"]
    done = subprocess.run(command, env=site.env, capture_output=True, text=True)
    assert "no issues (0 silenced)" in done.stdout, done.stderr


def test_the_doctor_passes_this_proxy_and_names_the_faults_of_another(site, certificate, monkeypatch):
    assert "pages and WebSockets get through" in site.run("doctor").stdout
    careless = {
        "proxy_set_header X-Forwarded-Proto $scheme;": "",
        "proxy_set_header Upgrade $http_upgrade;": "",
    }
    with Nginx(site.port, certificate, careless) as nginx:
        monkeypatch.setitem(site.env, "CUSTOS_PUBLIC_URL", nginx.url)
        done = site.run("doctor", check=False)
    assert done.returncode == 1 and "X-Forwarded-Proto" in done.stdout and "Upgrade" in done.stdout


def test_idle_sockets_are_kept_open_by_the_server(idle):
    opened, agent, queue = idle
    time.sleep(max(0, opened + 28 - time.monotonic()))
    agent.send('{"ref": 1, "op": "whoami"}')
    assert json.loads(agent.recv(20))["status"] == 200
    queue.send('{"type": "hello", "filters": {}}')
    assert "now" in json.loads(queue.recv(20))
