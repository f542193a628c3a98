"""Who may use each route. A route that is added to the site needs a row here, or `test_routes` fails."""

from typing import NamedTuple

ADMIN = frozenset({"admin"})
REVIEWER = frozenset({"reviewer"})
LEDGER = ADMIN | {"auditor"}
ANY_ROLE = LEDGER | REVIEWER
SIGNED_IN = ANY_ROLE | {"outsider"}
ANYONE = SIGNED_IN | {"visitor"}


class Row(NamedTuple):
    """`address` is filled in from `scene.build`."""

    kind: str
    address: str
    who: frozenset
    #: What those who are admitted get, where that is neither a page nor a redirect.
    answer: int | None = None
    #: Who finds a call's arguments in the answer.
    arguments: frozenset = frozenset()
    body: str = ""

    @property
    def method(self):
        return "GET" if self.kind == "page" else self.kind.split()[-1].upper()


def rows(kind, who, *addresses, **more):
    """The kinds: a `page`, which axe-core checks too; another `get`; a `post`; `api get` and so on."""
    return [Row(kind, address, who, **more) for address in addresses]


SESSION = "?agent=scene-bot&session=s"
CALL = "?agent=scene-bot&call=granted"

ROUTES = [
    # Signing in
    *rows("page", ANYONE, "/login/", "/login/reset/", "/welcome/{link}/"),
    *rows("get", ANYONE, "/login/code/"),
    *rows("post", ANYONE, "/logout/"),
    *rows("post", ANYONE, "/login/sso/", answer=404),  # The scene has no provider.
    *rows("get", ANYONE, "/login/sso/callback/", answer=404),
    *rows("api post", ANYONE, "/login/device/start", "/login/device/revoke"),
    *rows("api post", ANYONE, "/login/device/key", answer=404),
    *rows("page", SIGNED_IN, "/account/device/"),
    # The overview
    *rows("page", SIGNED_IN, "/"),
    # One's own account
    *rows("page", SIGNED_IN, "/account/", "/account/password/", "/account/confirm/"),
    *rows("get", SIGNED_IN, "/account/confirm/code/", "/account/sso/connect/"),
    *rows("get", SIGNED_IN, "/account/2fa/", "/account/2fa/on/"),
    *rows("get", SIGNED_IN, "/account/2fa/off/", "/account/2fa/codes/", answer=404),  # The cast has none.
    *rows("get", SIGNED_IN, "/account/2fa/codes/new/"),
    *rows("post", SIGNED_IN, "/account/sso/disconnect/"),
    *rows("post", SIGNED_IN, "/account/tokens/"),
    *rows("post", ADMIN, "/account/tokens/{token}/revoke/"),  # Someone else's.
    # Users
    *rows("page", ADMIN, "/users/", "/users/new/", "/users/{user}/", "/users/groups/"),
    *rows("post", ADMIN, "/users/{user}/link/", "/users/{user}/mail/", "/users/{user}/disconnect/"),
    *rows("post", ADMIN, "/users/{user}/deactivate/", "/users/{user}/reactivate/"),
    *rows("post", ADMIN, "/users/{user}/remove-second-factor/", "/users/groups/{group}/delete/"),
    *rows("post", ADMIN, "/users/groups/{group}/policy/"),
    *rows("post", ADMIN, "/users/{user}/erase/"),
    *rows("api post", ADMIN, "/api/v1/users/Zoë/erase"),
    *rows("page", ADMIN, "/users/claims/"),
    *rows("post", ADMIN, "/users/claims/{mapping}/delete/"),
    *rows(
        "api get", ADMIN, "/api/v1/users", "/api/v1/users/Zoë", "/api/v1/users/Zoë/tokens", "/api/v1/groups"
    ),
    *rows("api post", ADMIN, "/api/v1/users/Zoë/link", "/api/v1/users/Zoë/tokens", answer=201),
    *rows("api patch", ADMIN, "/api/v1/users/Zoë", "/api/v1/groups/finance"),
    *rows("api delete", ADMIN, "/api/v1/groups/finance", "/api/v1/users/Zoë/tokens?number={token}"),
    # Agents, their tools and their sessions
    *rows("post", ADMIN, "/tools/draft/"),
    *rows("page", ADMIN, "/agents/", "/agents/new/", "/agents/{agent}/", "/tools/"),
    *rows("post", ADMIN, "/agents/pause/", "/agents/resume/"),
    *rows("post", ADMIN, "/agents/{agent}/pause/", "/agents/{agent}/resume/"),
    *rows("post", ADMIN, "/agents/{agent}/keys/", "/agents/keys/{key}/revoke/", "/tools/{tool}/accept/"),
    *rows("page", ANY_ROLE, "/sessions/", f"/sessions/timeline/{SESSION}"),
    *rows("post", ADMIN, f"/sessions/reset/{SESSION}"),
    *rows("api get", ADMIN, "/api/v1/agents", "/api/v1/agents/scene-bot"),
    *rows("api get", ANY_ROLE, "/api/v1/pause", "/api/v1/agents/scene-bot/sessions"),
    *rows("api post", ADMIN, "/api/v1/agents/scene-bot/keys", answer=201),
    *rows("api patch", ADMIN, "/api/v1/agents/scene-bot"),
    *rows(
        "api delete", ADMIN, "/api/v1/agents/scene-bot/keys", "/api/v1/agents/scene-bot/sessions?session=s"
    ),
    *rows("api get", ADMIN, "/api/v1/tools/accepted", "/api/v1/tools/changes"),
    *rows("api post", ADMIN, "/api/v1/tools/changes/{tool}/accept", answer=409, body='{"fingerprint": "x"}'),
    # Approvals
    *rows("page", SIGNED_IN, "/approvals/", arguments=REVIEWER),
    *rows("page", REVIEWER, "/approvals/{pending}/", arguments=REVIEWER),
    *rows("page", REVIEWER, "/approvals/history/"),
    *rows("page", REVIEWER, "/approvals/denials/", arguments=REVIEWER),
    *rows(
        "get", REVIEWER, "/approvals/{pending}/arguments/", "/approvals/{pending}/editor/", arguments=REVIEWER
    ),
    *rows("post", REVIEWER, "/approvals/{pending}/vote/", answer=400),
    *rows("post", REVIEWER, "/approvals/{denied}/lift/"),
    *rows("page", REVIEWER | ADMIN, "/approvals/grants/", arguments=REVIEWER),
    *rows("post", REVIEWER | ADMIN, "/approvals/grants/{grant}/revoke/"),
    *rows("api get", REVIEWER, "/api/v1/approvals", arguments=REVIEWER),
    *rows("api post", REVIEWER, "/api/v1/approvals/{pending}/votes", answer=400),
    # Notifications
    *rows("page", ADMIN, "/notifications/", "/notifications/new/email/", "/notifications/{destination}/"),
    *rows("post", ADMIN, "/notifications/{destination}/pause/", "/notifications/{destination}/resume/"),
    *rows("post", ADMIN, "/notifications/{destination}/test/", "/notifications/{destination}/secret/"),
    *rows("post", ADMIN, "/notifications/{destination}/delete/"),
    *rows("page", SIGNED_IN, "/account/slack/"),
    *rows("post", SIGNED_IN, "/account/slack/code/"),
    *rows("post", ADMIN, "/notifications/slack/unlink/{user}/"),  # Someone else's.
    *rows("page", ADMIN, "/notifications/slack/"),
    *rows("post", ADMIN, "/notifications/slack/remove/"),
    *rows("api get", ADMIN, "/api/v1/destinations", "/api/v1/destinations/Pager"),
    *rows("api get", ADMIN, "/api/v1/destinations/Pager/deliveries"),
    *rows("api post", ADMIN, "/api/v1/destinations/Pager/test", answer=202),
    *rows("api post", ADMIN, "/api/v1/destinations/Pager/secret", answer=201),
    *rows("api patch", ADMIN, "/api/v1/destinations/Pager"),
    *rows("api delete", ADMIN, "/api/v1/destinations/Pager"),
    # Policies
    *rows("page", ANY_ROLE, "/policies/", "/policies/versions/{version}/", "/policies/history/scene/"),
    *rows("get", ANY_ROLE, "/policies/changes/{publication}/"),
    *rows("page", ADMIN, "/policies/edit/scene/", "/policies/inputs/scene/"),
    *rows("post", ADMIN, "/policies/versions/{version}/restore/", "/policies/replay/scene/"),
    *rows(
        "post",
        ADMIN,
        "/policies/check/scene/",
        "/policies/add-rule/scene/",
        "/policies/try/scene/",
        "/policies/entry/scene/",
        answer=400,
    ),
    *rows("post", ADMIN, "/policies/preview/scene/", "/policies/republish/scene/"),
    *rows("post", ADMIN, "/policies/new/", "/policies/suggest/", "/policies/suggest/scene/", answer=400),
    *rows("get", ADMIN, "/policies/runs/{run}/"),
    *rows("get", ADMIN, "/policies/runs/{run}/{seq}/", arguments=ADMIN),
    *rows("api get", ANY_ROLE, "/api/v1/policies", "/api/v1/policies/scene"),
    *rows("api patch", ADMIN, "/api/v1/policies/scene"),
    *rows("api post", ADMIN, "/api/v1/apply", answer=400),
    # The ledger
    *rows("page", LEDGER, "/ledger/", "/ledger/records/{seq}/", f"/ledger/call/{CALL}"),
    *rows("page", LEDGER, "/ledger/verify/", "/ledger/coverage/", "/ledger/bundles/", "/ledger/jobs/{job}/"),
    *rows("get", LEDGER, "/ledger/jobs/{job}/progress/", "/ledger/jobs/{job}/bundle.tar.gz"),
    *rows("get", LEDGER, "/ledger/report.json", f"/ledger/receipt.json{CALL}"),
    *rows("get", LEDGER, "/ledger/receipt-checker.html", "/ledger/ledger.pub"),
    *rows("post", LEDGER, "/ledger/bundles/check/", answer=400),
    *rows("get", ANYONE, "/ledger/checkpoint", "/ledger/consistency?old=1", "/ledger/keys"),
    *rows("api get", LEDGER, "/api/v1/ledger"),
    *rows("api get", LEDGER, "/api/v1/ledger/export", "/api/v1/ledger/bundles/{job}"),
    *rows("api get", LEDGER, f"/api/v1/ledger/receipt{CALL}"),
    *rows("api post", LEDGER, "/api/v1/ledger/bundles", answer=202),
    # Operating. /healthz, /readyz and /metrics come ahead of Django: see tests/operations/test_probes.py.
    *rows("get", ANYONE, "/api/v1/openapi.json"),
]

#: Routed ahead of Django. They take an agent's key and nothing else.
AGENT_API = {
    "call",
    "check",
    "status",
    "claim",
    "answer",
    "cancel",
    "outcome",
    "receipt",
    "taint",
    "describe",
    "whoami",
}
SOCKETS = {"/approvals/live": SIGNED_IN, "/api/v1/stream": {"agent"}}
