import pytest

from tests.support.instance import unique

POLICY = """
version: 1
id: {id}
rules:
  - {{id: reads, when: {{tool: read}}, decision: allow, reason: reading is fine}}
  - {{id: held, when: {{tool: "pay*"}}, decision: needs_approval, reason: payments are reviewed}}
  - {{id: hurried, when: {{tool: hurry}}, decision: needs_approval, approval: {{timeout: 1s}}}}
  - {{id: cap, when: {{tool: search, args.limit: {{gt: 10}}}}, decision: transform, set: {{args.limit: 10}}}}
  - {{id: soft, when: {{tool: delete}}, decision: redirect, to: trash}}
  - {{id: rest, when: {{tool: [search, trash]}}, decision: allow}}
"""


class Client:
    """One agent, speaking plain HTTP."""

    def __init__(self, instance, policy=POLICY):
        self.instance, self.name, self.policy = instance, unique("agent"), unique("policy")
        self.key = instance.agent(policy.format(id=self.policy), self.name)

    def post(self, path, body=None, **options):
        return self.instance.api(self.key, "POST", path, body, **options)

    def get(self, path):
        return self.instance.api(self.key, "GET", path)

    def call(self, tool, args=None, **fields):
        response = self.post("calls", {"tool": tool, "args": args or {}, **fields})
        assert response.status_code == 200, response.text
        return response.json()

    def records(self, **fields):
        return [r for r in self.instance.records(**fields) if r.get("actor", {}).get("id") == self.name]


@pytest.fixture
def agent(instance):
    return Client(instance)
