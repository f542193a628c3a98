"""A second click, a reload, and a sign-in that has ended or changed in another tab."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlencode

import httpx
import pytest
from django.test import Client
from django.utils import timezone
from playwright.sync_api import expect

from accounts import links
from accounts.models import AgentKey, FormSubmission
from accounts.tasks import delete_expired
from tests.accounts.steps import NEW_PASSWORD, code_for, is_signed_in, listens, secret_on, signed_in
from tests.support.instance import PASSWORD, eventually, free_port, unique


def form_on(client, path, **fields):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', client.get(path).text)[1]
    return {"csrfmiddlewaretoken": token, **fields}


@pytest.fixture
def new_key(as_admin, agent):
    """Sends one page's form for a new key, each time that it is called."""
    form = form_on(as_admin, f"/agents/{agent.pk}/", hours="")
    return lambda client=as_admin: client.post(f"/agents/{agent.pk}/keys/", form)


def test_a_second_click_shows_the_same_key_which_is_not_stored_in_clear(new_key):
    key = secret_on(new_key())
    assert secret_on(new_key()) == key and AgentKey.objects.count() == 2
    assert key.encode() not in bytes(FormSubmission.objects.get().answer)


def test_a_late_reload_neither_acts_nor_shows_the_key(new_key):
    new_key()
    FormSubmission.objects.update(sent_at=timezone.now() - timedelta(minutes=6))
    delete_expired()
    assert bytes(FormSubmission.objects.get().answer) == b""
    assert "already sent" in new_key().text and AgentKey.objects.count() == 2


def test_the_key_is_shown_again_only_to_the_sign_in_that_made_it(new_key, as_admin, reviewer):
    key = secret_on(new_key())
    assert key not in new_key(signed_in(reviewer)).text
    stolen = Client()
    stolen.cookies["custos_session"] = as_admin.cookies["custos_session"].value
    as_admin.post("/logout/")
    assert key not in new_key(stolen).text


def test_a_form_counts_again_after_another_from_the_same_page(as_admin, agent):
    form = form_on(as_admin, f"/agents/{agent.pk}/")
    for verb in "pause", "resume", "pause":
        as_admin.post(f"/agents/{agent.pk}/{verb}/", form)
    agent.refresh_from_db()
    assert agent.paused


def test_a_link_that_has_just_worked_signs_in_the_second_click_too(reviewer):
    first, second = Client(enforce_csrf_checks=True), Client(enforce_csrf_checks=True)
    link = links.password_link(reviewer, by="test")
    form = form_on(first, link, **NEW_PASSWORD)
    second.cookies["custos_csrf"] = first.cookies["custos_csrf"].value  # The first answer never arrives.
    assert first.post(link, form).status_code == second.post(link, form).status_code == 302
    assert is_signed_in(second) and first.post(link, form).status_code == 302


def test_a_second_click_shows_the_same_recovery_codes(reviewer):
    client = signed_in(reviewer)
    client.post("/account/confirm/", {"password": PASSWORD})
    form = form_on(client, "/account/2fa/on/")
    form["code"] = code_for(re.search(r'id="totp-secret">(\w+)<', client.get("/account/2fa/on/").text)[1])
    for path, fields in ("/account/2fa/on/", form), ("/account/2fa/codes/new/", form):
        first, second = (re.search(r'id="codes">([^<]+)<', client.post(path, fields).text)[1] for _ in "12")
        assert first == second and len(first.split()) == 10


@pytest.mark.parametrize("origin", ["https://other.example", "null"])
def test_another_sites_form_is_never_offered_for_sending_again(admin, origin):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin)
    response = client.post("/users/groups/", {"name": "planted"}, headers={"Origin": origin})
    assert response.status_code == 403 and "planted" not in response.text
    assert ("Referrer-Policy" in response.text) == (origin == "null") != ("PUBLIC_URL" in response.text)


def test_a_link_leads_on_to_the_page_that_it_names(reviewer, client):
    assert client.get(f"{links.login_link(reviewer)}?next=/approvals/")["Location"] == "/approvals/"


# On a running server.


def count(instance, model, name):
    code = f"from accounts.models import {model}\nresult = {model}.objects.filter(name=name).count()"
    return instance.python(code, name=name)


def test_a_click_whose_connection_was_dropped_is_answered_by_another_process(instance):
    name = unique("token")
    with httpx.Client(base_url=instance.url, trust_env=False) as browser:
        browser.get(instance.login_link(instance.user("admin")))
        body, cookies = urlencode(form_on(browser, "/account/", name=name, days=7)), dict(browser.cookies)
    head = f"POST /account/tokens/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    head += "Content-Type: application/x-www-form-urlencoded\r\n"
    head += f"Cookie: {'; '.join(map('='.join, cookies.items()))}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", instance.port)) as first:
        first.sendall((head + body).encode())
    eventually(lambda: count(instance, "UserToken", name))
    second = """
from django.test import Client
client = Client(HTTP_HOST="localhost")
client.cookies.load(cookies)
result = client.post("/account/tokens/", body, "application/x-www-form-urlencoded").text
"""
    assert "custos_pat_" in instance.python(second, body=body, cookies=cookies)
    assert count(instance, "UserToken", name) == 1


def test_clicks_that_arrive_at_once_make_one_token(instance):
    """On the cluster profile they go to two web processes."""
    name, ports = unique("token"), [instance.port, free_port() if instance.postgres else instance.port]
    other = instance.postgres and instance.spawn("serve", "--port", ports[1])
    try:
        with httpx.Client(base_url=instance.url, trust_env=False, timeout=60) as browser:
            browser.get(instance.login_link(instance.user("admin")))
            form = form_on(browser, "/account/", name=name, days=7)
            eventually(lambda: listens(ports[1]), timeout=120)
            addresses = [f"http://127.0.0.1:{port}/account/tokens/" for port in ports * 2]
            with ThreadPoolExecutor(4) as pool:
                shown = set(pool.map(lambda address: secret_on(browser.post(address, data=form)), addresses))
    finally:
        if other:
            other.terminate()
            other.wait()
    assert len(shown) == count(instance, "UserToken", name) == 1


def click_twice(page, name):
    """Two separate clicks, which the page's own guard against a double click lets through."""
    twice = "button => { button.click(); setTimeout(() => button.click(), 15); }"
    page.get_by_role("button", name=name).evaluate(twice)


def test_two_clicks_lose_neither_an_invitation_nor_its_sign_in_nor_the_recovery_codes(instance, open_page):
    admin = open_page(instance, instance.user("admin"), "/users/new/")
    admin.get_by_label("Username").fill(unique("invited"))
    click_twice(admin, "Create invitation")
    page = open_page(instance, path=admin.locator("#secret").text_content() + "?next=/account/")
    page.get_by_label("New password").fill(PASSWORD)
    page.get_by_label("Repeat it").fill(PASSWORD)
    click_twice(page, "Set password")
    page.get_by_role("link", name="Set up").click()
    page.wait_for_url("**/account/confirm/*")
    page.get_by_label("Password").fill(PASSWORD)
    click_twice(page, "Confirm")
    page.get_by_label("Authenticator code").fill(code_for(page.locator("#totp-secret").text_content()))
    click_twice(page, "Turn on")
    assert len(page.locator("#codes").text_content().split()) == 10


def test_two_clicks_in_a_browser_add_one_agent_and_show_its_key(instance, open_page):
    policy = instance.publish(f"version: 1\nid: {unique('open')}\ndefault: allow\nrules: []\n")
    page = open_page(instance, instance.user("admin"), "/agents/new/")
    page.get_by_label("Name").fill(unique("twice"))
    page.get_by_label("Policy").select_option(policy)
    click_twice(page, "Add agent")
    key = page.locator("#secret").text_content()
    assert instance.api(key, "POST", "calls", {"tool": "t"}).json()["decision"] == "allow"
    page.get_by_role("button", name="Make a new key").dblclick()
    expect(page.locator("#secret")).not_to_have_text(key)
    page.reload()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(2)


@pytest.fixture
def typed(instance, open_page):
    """An admin's page with a group's name typed in, and a second tab."""
    admin, name = instance.user("admin"), unique("group")
    page = open_page(instance, admin, "/users/groups/")
    page.get_by_label("Name").fill(name)
    return page, page.context.new_page(), admin, name


STATUS = "custos.fetch('/account/sso/disconnect/', {method: 'POST'}).then(answer => answer.status)"


def test_scripts_and_forms_go_on_after_signing_in_again_in_another_tab(instance, typed):
    page, tab, admin, name = typed
    page.context.clear_cookies()
    assert page.evaluate(STATUS) == 401
    expect(page.get_by_role("link", name="Sign in in a new tab")).to_be_visible()
    tab.goto(instance.login_link(admin))
    page.evaluate("htmx.ajax('POST', '/account/sso/disconnect/', {swap: 'none'})")
    expect(page.locator("#signed-out")).to_be_hidden()
    assert page.evaluate(STATUS) == 200
    page.get_by_role("button", name="Add group").click()
    page.get_by_text(name).wait_for()


def test_a_form_sent_while_signed_out_keeps_what_was_typed(instance, typed):
    page, tab, admin, name = typed
    tab.goto("/account/")
    tab.get_by_role("button", name="Sign out").click()
    tab.wait_for_url("**/login/")
    page.evaluate("htmx.ajax('GET', '/users/', {swap: 'none'})")
    expect(page.locator("#signed-out")).to_be_visible()
    page.get_by_role("button", name="Add group").click()
    page.get_by_text("Your sign-in has ended").wait_for()
    tab.goto(instance.login_link(admin))
    page.get_by_role("button", name="Send it again").click()
    page.get_by_text(name).wait_for()


def test_a_form_is_sent_under_another_name_only_when_asked(instance, typed):
    page, tab, _, name = typed
    tab.goto(instance.login_link(other := instance.user("admin")))
    page.get_by_role("button", name="Add group").click()
    send = page.get_by_role("button", name=f"Send it as {other}")
    send.wait_for()
    assert count(instance, "ReviewGroup", name) == 0
    send.click()
    page.get_by_text(name).wait_for()


def test_forms_work_behind_a_proxy_that_sets_no_referrer(instance, typed):
    page, _, _, name = typed

    def proxy(route):
        answer = route.fetch()
        route.fulfill(response=answer, headers={**answer.headers, "referrer-policy": "no-referrer"})

    page.route("**/users/groups/", proxy, times=1)
    page.reload()
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Add group").click()
    page.get_by_text(name).wait_for()


def test_removing_a_factor_while_its_user_waits_leads_back_to_signing_in(instance, open_page):
    name = instance.user("reviewer")
    user = "from allauth.mfa.totp.internal.auth import *\nuser = User.objects.get(username=name)\n"
    instance.python(user + "TOTP.activate(user, generate_totp_secret())", name=name)
    page = open_page(instance, path=instance.login_link(name))
    page.get_by_label("Code").fill("123456")
    instance.python(user + "user.authenticator_set.all().delete()", name=name)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_text("Your second factor has been removed").wait_for()
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("button", name="Sign out").wait_for()
