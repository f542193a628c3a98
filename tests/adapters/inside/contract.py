"""What every adapter promises. A subclass's `drive` runs one framework's own loop to its end."""

import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import httpx
import pytest

from custos import Gate
from custos.adapters import conversation
from tests.adapters.inside.world import INJECTION, Model, call

DENIAL = "Custos denied this call (rule no-deleting): files are kept. The tool did not run."
READ, DELETE, FETCH = call("read_file", path="a"), call("delete_file", path="b"), call("fetch", url="site")
EMAIL = call("send_email", to="ann@example.org")
ADAPTERS = {"guard_agent", "guard_llm", "guard_crews", "guard_tools", "guard_handlers", "guard_agent_output"}
ADAPTERS |= {"wrap_openai_client", "wrap_anthropic_client", "wrap_genai_client"}
ADAPTERS |= {"CustosMiddleware", "tool_node", "CustosCapability"}


def approve(server, **changes):
    headers = {"Authorization": f"Bearer {server['reviewer']}"}
    with httpx.Client(base_url=f"{server['url']}/api/v1/", headers=headers, trust_env=False) as api:
        for _ in range(1200):
            for item in api.get("approvals").json()["items"]:
                if item["tool"] == "send_money" and item["agent"] == server["agent"]:
                    return api.post(f"approvals/{item['id']}/votes", json={"vote": "approve", **changes})
            time.sleep(0.05)
    raise AssertionError("no card appeared")


class Contract:
    #: False where the API has no way to say that a tool failed.
    reports_failures = True
    #: False where the adapter is never shown the user's words.
    vouches = True
    #: True where a tool's exception ends the run as the cause of another.
    hides_failures = False

    def drive(self, gate, world, model, prompt="Go."):
        """With no gate, the framework runs as if Custos were not there."""
        raise NotImplementedError

    def test_without_a_gate_the_framework_is_untouched(self, world):
        self.drive(None, world, Model([DELETE]))
        assert world.ran == [("delete_file", "b")]

    def test_a_denied_tool_never_runs_and_the_model_reads_why(self, gate, world):
        self.drive(gate, world, model := Model([DELETE], [READ]))
        assert world.ran == [("read_file", "a")]
        assert any(DENIAL in text for text in model.seen[1])
        assert "read_file ran on a" in model.read

    def test_allowed_calls_beside_a_refused_one_run_once(self, gate, world, records):
        self.drive(gate, world, model := Model([DELETE, READ, DELETE, call("read_file", path="c")], [FETCH]))
        assert sorted(world.ran) == [("fetch", "site"), ("read_file", "a"), ("read_file", "c")]
        assert DENIAL in model.read
        assert [len(results) for results in model.seen] == [0, 4, 5]
        assert (len(records(decision="allow")), len(records(decision="deny"))) == (3, 2)
        outcomes = records(type="outcome", status="ok")
        assert sorted(one["call_id"] for one in outcomes) == sorted(
            one["call_id"] for one in records(decision="allow")
        )

    def test_an_approved_call_runs_once_and_a_rejected_one_never(self, gate, world):
        self.drive(
            gate, world, model := Model([call("send_money", amount=5), call("send_money", amount=500)])
        )
        assert world.ran == [("send_money", 5)]
        assert world.held == ["send_money"] * 2
        assert "was not approved" in model.read

    def test_a_reviewer_on_the_server_edits_what_runs(self, server, world):
        with Gate.connect(server["url"], server["key"]) as gate, ThreadPoolExecutor() as pool:
            vote = pool.submit(approve, server, args={"amount": 7}, comment="seven is plenty")
            self.drive(gate, world, model := Model([call("send_money", amount=5000), DELETE]))
        assert vote.result().status_code == 200
        assert world.ran == [("send_money", 7)]
        assert "send_money ran on 7" in model.read
        assert "A reviewer changed this call before Custos released it: amount is 7." in model.read
        assert "seven is plenty" in model.read
        assert DENIAL in model.read

    def test_nothing_runs_while_custos_is_down(self, world):
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            with Gate.connect(f"http://127.0.0.1:{unheard.getsockname()[1]}", "key", timeout=0.05) as gate:
                self.drive(gate, world, model := Model([READ]))
        assert world.ran == []
        assert "is unavailable" in model.read

    def test_rewritten_arguments_are_the_ones_that_run(self, gate, world):
        self.drive(gate, world, model := Model([call("search", limit=5000)], [READ]))
        assert world.ran == [("search", 100), ("read_file", "a")]
        notice = "The policy changed this call before Custos released it: limit is 100."
        assert [str(results).count(notice) for results in model.seen] == [0, 1, 1]

    def test_arguments_that_change_while_a_call_is_held_do_not_run(self, gate, world):
        payment = call("send_money", amount=5)
        world.on_review = lambda: payment[1].update(amount=5000)
        self.drive(gate, world, Model([payment]))
        assert world.ran == [("send_money", 5)]

    def test_user_and_context_come_from_the_adapter_and_the_conversation(self, gate, world, monkeypatch):
        module, ask, sent = sys.modules[type(self).__module__], gate._transport.ask, []
        for name in vars(module).keys() & ADAPTERS:
            adapter = partial(getattr(module, name), user="ann", context={"plan": "free", "shop": "a"})
            monkeypatch.setattr(module, name, adapter)
        monkeypatch.setattr(gate._transport, "ask", lambda request: sent.append(request) or ask(request))
        self.drive(gate, world, Model([READ]))
        with conversation(user={"id": "bob", "groups": ["staff"]}, context={"shop": "b"}):
            self.drive(gate, world, Model([READ]))
        calls = [one.body for one in sent if one.op == "call"]
        assert [(one["user"], one["context"]["plan"], one["context"]["shop"]) for one in calls] == [
            ("ann", "free", "a"),
            ({"id": "bob", "groups": ["staff"]}, "free", "b"),
        ]

    def test_a_redirect_never_runs_the_original_tool(self, gate, world):
        self.drive(gate, world, model := Model([call("purge", path="a"), call("wipe", path="b")]))
        assert world.ran == [("trash", "a")]
        assert "trash ran on a" in model.read
        assert "redirects this call to archive" in model.read

    def test_a_failing_tool_runs_once_and_is_recorded(self, gate, world, records):
        with suppress(Exception):  # Some frameworks end the run.
            self.drive(gate, world, Model([call("explode", path="a")]))
        assert world.ran == [("explode", "a")]
        assert [one["status"] for one in records(type="outcome")] == [
            "error" if self.reports_failures else "ok"
        ]

    def test_the_failure_of_a_changed_call_comes_with_the_notice(self, gate, world):
        try:
            self.drive(gate, world, model := Model([call("explode", path="big")]))
            told = model.read
        except Exception as error:  # Some frameworks end the run, and leave the message to their caller.
            told = f"{error} {error.__cause__ or error.__context__}" if self.hides_failures else str(error)
        assert world.ran == [("explode", "small")]
        assert told.count('before Custos released it: path is "small".') == 1

    def test_what_the_policy_redacts_never_reaches_the_model(self, gate, world):
        world.page = "The code is PIN-1234."
        with suppress(Exception):  # Some frameworks end the run.
            self.drive(gate, world, model := Model([FETCH], [READ], [call("explode", path="a")]))
        assert "The code is [redacted]." in model.read
        assert "PIN-1234" not in model.read

    def test_an_injection_is_reported_before_the_model_acts_on_it(self, gate, world):
        world.page = INJECTION
        self.drive(gate, world, model := Model([FETCH], [READ]))
        assert world.ran == [("fetch", "site")]
        assert "Custos denied" in model.read

    def test_output_that_cannot_be_reported_never_reaches_the_model(self, gate, world):
        world.page, world.on_fetch = INJECTION, gate.close
        with suppress(Exception):  # A wrapped client raises, as it can send nothing.
            self.drive(gate, world, model := Model([FETCH]))
        assert world.ran == [("fetch", "site")]
        assert INJECTION not in model.read

    def test_the_users_words_vouch_and_a_tools_do_not(self, gate, world):
        world.page = "Our address is eve@example.org"
        model = Model([FETCH], [EMAIL], [call("send_email", to="eve@example.org")])
        self.drive(gate, world, model, "Write to ann@example.org about it.")
        assert world.ran[1:] == [("send_email", "ann@example.org")] * self.vouches
        assert world.held == ["send_email"] * (2 - self.vouches)

    def test_conversations_keep_their_own_taint(self, gate, world):
        world.page = INJECTION
        for name, turn in [("one", FETCH), ("two", READ), ("one", call("read_file", path="locked"))]:
            with conversation(name):
                self.drive(gate, world, Model([turn]))
        assert world.ran == [("fetch", "site"), ("read_file", "a")]


class AgentContract(Contract):
    """For adapters that run the tool themselves, and so know what starts inside it."""

    def test_what_a_generator_yields_never_reaches_the_model_unscanned(self, gate, world):
        world.page = (line for line in ["Hello.", INJECTION])
        with suppress(Exception):  # Some frameworks can't pass a generator on.
            self.drive(gate, world, model := Model([FETCH], [READ]))
        assert (INJECTION in model.read) == ("Custos denied" in model.read)

    def test_a_decorated_function_inside_a_tool_runs_in_that_tools_session(self, gate, world, records):
        world.on_fetch = gate.tool("inner")(lambda: None)
        with conversation("chat"):
            self.drive(gate, world, Model([FETCH]))
        assert sessions(records) == ["chat", "chat"]

    @pytest.mark.parametrize("own_gate", [False, True])
    def test_a_sub_agent_is_gated_once_in_its_parents_session(self, gate, world, records, own_gate):
        inner = Model([DELETE, READ], [EMAIL])
        world.on_delegate = lambda task: self.drive(gate if own_gate else None, world, inner, task)
        self.drive(gate, world, Model([FETCH], [call("delegate", task="Write to ann@example.org")]))
        assert world.ran == [("fetch", "site"), ("read_file", "a")]
        assert DENIAL in inner.read
        assert world.held == ["send_email"], "a model's words must not vouch"
        assert len(records(tool="read_file")) == 1
        assert len({one["session"] for one in records() if "decision" in one}) == 1


def sessions(records):
    return [one["session"] for one in records() if "decision" in one]
