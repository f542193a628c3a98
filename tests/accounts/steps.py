"""What users do, as the tests of this folder repeat it."""

import base64
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cryptography.hazmat.primitives.hashes import SHA1
from cryptography.hazmat.primitives.twofactor.totp import TOTP
from django.db import connection
from django.test import Client, RequestFactory

from accounts.access import user_for_token
from custos.errors import RequestFailed
from ledger.queries import find
from ledger.sealing import seal_waiting
from tests.support.instance import PASSWORD

NEW_PASSWORD = {"password1": "a new and longer phrase", "password2": "a new and longer phrase"}


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def sign_in(name, password=PASSWORD, *, client=None, **request):
    client = client or Client()
    client.response = client.post("/login/", {"login": name, "password": password}, **request)
    return client


def is_signed_in(client):
    return client.get("/account/").status_code == 200


def secret_on(response):
    return re.search(r'<pre id="secret">(.*?)</pre>', response.text)[1]


def recorded(action=None, **filters):
    """Sealed records, oldest first. With `action`, the admin events whose action starts with it."""
    seal_waiting()
    records = find(limit=1000, **filters)[::-1]
    return [r for r in records if action is None or r.get("action", "").startswith(action)]


def link_in(mail):
    return re.search(r"http\S+", mail.get_content())[0]


def code_for(secret):
    return TOTP(base64.b32decode(secret), 6, SHA1(), 30).generate(int(time.time())).decode()


class Enrolled:
    def __init__(self, user):
        self.client = signed_in(user)
        self.client.post("/account/confirm/", {"password": PASSWORD})
        self.secret = re.search(r'id="totp-secret">(\w+)<', self.client.get("/account/2fa/on/").text)[1]
        page = self.client.post("/account/2fa/on/", {"code": code_for(self.secret)}, follow=True).text
        self.recovery = re.search(r'id="codes">([^<]+)<', page)[1].split()


def bearer(secret):
    return user_for_token(RequestFactory().get("/", headers={"Authorization": f"Bearer {secret}"}))


def race(*jobs):
    """Run the jobs at once, and return how many were not refused."""
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        try:
            job()
            return True
        except RequestFailed:
            return False
        finally:
            connection.close()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return sum(pool.map(run, jobs))


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
