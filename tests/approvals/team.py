"""Reviewers and an agent on a running installation, in groups of their own, so that tests can share it."""

import json

from websockets.sync.client import connect

from tests.support.instance import eventually, unique

POLICY = """
version: 1
id: {id}
tools:
  send_email: {{risk: high, targets: [to], output: trusted}}
  "*": {{risk: medium, output: trusted}}
rules:
  - {{id: never, when: {{tool: pay, args.amount: {{gt: 100000}}}}, decision: deny, reason: far too much}}
  - id: large
    when: {{tool: pay, args.amount: {{gt: 1000}}}}
    decision: needs_approval
    approval: {{group: {group}, quorum: 2}}
  - id: urgent
    when: {{tool: restart}}
    decision: needs_approval
    approval: {{group: {group}, escalate: {{after: 2s, group: {leads}}}}}
  - id: mail
    when: {{tool: send_email}}
    decision: needs_approval
    approval: {{group: {group}, remember: true}}
  - {{id: own, when: {{tool: book}}, decision: needs_approval, approval: {{by: user}}}}
  - {{id: rest, when: {{tool: "*"}}, decision: needs_approval, approval: {{group: {group}}}}}
"""


class Team:
    def __init__(self, instance):
        self.instance, self.group, self.leads = instance, unique("group"), unique("leads")
        self.name = unique("agent")
        self.key = instance.agent(
            POLICY.format(id=unique("policy"), group=self.group, leads=self.leads), self.name
        )

    def reviewer(self, name="ana", group=None):
        return self.instance.user("reviewer", name=unique(name), groups=[group or self.group])

    def ask(self, tool, call_options=None, **args):
        body = {"tool": tool, "args": args, "session": "chat", **(call_options or {})}
        return self.instance.api(self.key, "POST", "calls", body).json()

    def hold(self, tool, call_options=None, **args):
        answer = self.ask(tool, call_options, **args)
        assert answer["decision"] == "needs_approval", answer
        return answer["id"]

    def status(self, call, wait=20):
        return self.instance.api(self.key, "GET", f"calls/{call}?wait={wait}").json()

    def do(self, step, call):
        return self.instance.api(self.key, "POST", f"calls/{call}/{step}", {}).json()

    def cookie(self, user):
        answer = self.instance.http.get(self.instance.login_link(user))
        self.instance.http.cookies.clear()
        return answer.cookies["custos_session"]

    def socket(self, cookie, url=None):
        url = url or self.instance.url
        headers = {"Cookie": f"custos_session={cookie}"}
        return connect(f"ws{url[4:]}/approvals/live", origin=url, additional_headers=headers, proxy=None)


def greet(socket, **hello):
    socket.send(json.dumps({"type": "hello", "filters": {}, **hello}))
    return json.loads(socket.recv(20))


def hear(socket, key):
    """The next value that the server sends under `key`."""
    return eventually(lambda: json.loads(socket.recv(20)).get(key), interval=0)
