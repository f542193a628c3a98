import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from custos import CallRefused, InvalidInput


def never(**_):
    raise AssertionError("the tool ran")


def test_an_allowed_tool_runs_after_its_decision_and_before_its_outcome(gate):
    result = gate.call("read", {"path": "a"}, fn=lambda path: (path, len(gate.records())))
    assert (result.allowed, result.decision, result.rule, result.result) == (True, "allow", "reads", ("a", 1))
    decision, outcome = gate.records()
    assert (outcome["type"], outcome["status"]) == ("outcome", "ok")
    assert (outcome["call_id"], outcome["trace_id"]) == (decision["call_id"], decision["trace_id"])


def test_a_denied_tool_does_not_run(gate):
    result = gate.call("format_disk", fn=never)
    assert not result and result.decision == "deny" and "did not run" in result.refusal


def test_a_tools_exception_is_recorded_then_raised(gate):
    with pytest.raises(ZeroDivisionError):
        gate.call("read", fn=lambda: 1 / 0)
    assert gate.records()[-1]["status"] == "error"


def test_a_check_leaves_no_record(gate):
    assert [gate.check(tool).decision for tool in ("read", "pay", "x")] == ["allow", "needs_approval", "deny"]
    assert gate.records() == []


def test_a_transformed_call_runs_the_released_arguments_and_keeps_the_callers_objects(gate):
    result = gate.call("search", {"folder": Path("a"), "limit": 99}, fn=lambda **args: args)
    assert result.result == {"folder": Path("a"), "limit": 10}


def test_a_redirected_call_never_runs_the_original_tool(gate):
    assert gate.call("delete", {"path": "a"}, fn=never, tools={"trash": lambda path: path}).result == "a"
    lost = gate.call("delete", {"path": "a"}, fn=never)
    assert not lost.allowed and "trash" in lost.refusal


def test_the_decorator_gates_plain_and_async_functions_and_methods(gate):
    @gate.tool
    def search(query, /, *more, limit=50, **filters):
        return query, more, limit, filters

    class Files:
        @gate.tool("read")
        async def fetch(self, path):
            return path

    assert search("a", "b", kind="c") == ("a", ("b",), 10, {"kind": "c"})
    assert asyncio.run(Files().fetch("x")) == "x"
    with pytest.raises(CallRefused):
        gate.tool(never)()


def test_parallel_calls_are_never_mixed_up(gate):
    def tool_for(n):
        return "read" if n % 3 else "nothing"

    async def together():
        return await asyncio.gather(*(gate.acall(tool_for(n), {"n": n}, fn=lambda n: n) for n in range(60)))

    with ThreadPoolExecutor(16) as pool:
        threaded = list(pool.map(lambda n: gate.call(tool_for(n), {"n": n}, fn=lambda n: n), range(60)))
    for results in (threaded, asyncio.run(together())):
        assert [result.result for result in results] == [n if n % 3 else None for n in range(60)]


@dataclass
class Order:
    amount: float


@pytest.mark.parametrize(
    "value",
    [float("nan"), Order(float("inf")), "\ud800", "\0", object(), {1: "a", "1": "b"}],
    ids=["nan", "infinity", "surrogate", "nul", "object", "keys"],
)
def test_a_value_that_a_policy_could_not_see_truly_is_refused(gate, value):
    with pytest.raises(InvalidInput):
        gate.call("read", {"value": value}, fn=never)


def test_a_path_given_as_bytes_does_not_slip_past_a_deny_rule(make_gate):
    rule = "{{id: etc, when: {{args.path: {{prefix: /etc/}}}}, decision: deny}}"
    gate = make_gate(f"version: 1\nid: {{id}}\ndefault: allow\nrules: [{rule}]\n")
    assert not gate.call("read", {"path": b"/etc/passwd"}, fn=never)
    assert not gate.call("read", {"path": Path("/etc/passwd")}, fn=never)


def test_a_result_with_no_json_form_is_still_returned(gate):
    thing = object()
    assert gate.call("read", fn=lambda: thing).result is thing


def test_a_coroutine_handed_back_to_a_plain_call_never_runs(gate):
    async def later():
        never()

    with pytest.raises(TypeError, match="acall"):
        gate.call("read", fn=lambda: later())
    assert gate.records()[-1]["status"] == "error"


def test_an_outcome_that_is_reported_again_is_recorded_once(gate, caplog):
    permit = gate.authorize("read")
    gate.finish(permit, error=True)
    for _ in range(120):  # More of a local ledger than is searched in one read.
        gate.call("nothing")
    gate.finish(permit, error=True)
    assert "already recorded" not in caplog.text
    gate.finish(permit)
    for _ in range(2):
        gate.finish(permit, error=True, leg=1)
    outcomes = [record for record in gate.records() if record.get("type") == "outcome"]
    assert [(record["status"], record.get("leg")) for record in outcomes] == [("error", None), ("error", 1)]
    assert "already recorded" in caplog.text


ASKING = """
version: 1
id: {id}
default: deny
rules:
  - {{id: own, when: {{tool: pay}}, decision: needs_approval, approval: {{by: user}}}}
"""


@pytest.mark.parametrize("approved", [True, False])
def test_a_client_asks_its_own_user_and_reports_the_answer(make_gate, approved):
    gate = make_gate(ASKING)
    asked = gate.session("chat", user="ann").call("pay", {"amount": 5}, fn=never, can_ask=True)
    assert (asked.status, asked.ask) == ("pending", True)
    permit = gate.answer(asked.id, approved)
    assert (permit.tool, permit.status) == ("pay", "claimed" if approved else "rejected")
    if permit:
        gate.finish(permit, "paid")
    assert (gate.records()[-1].get("type") == "outcome") == approved


def test_a_refusal_names_its_limit_and_when_there_is_room(make_gate):
    limit = "limits: [{{id: reads, when: {{tool: read}}, max: 1, per: 1h}}]"
    gate = make_gate(f"version: 1\nid: {{id}}\ndefault: allow\n{limit}")
    first, second = gate.call("read", fn=dict), gate.call("read", fn=never)
    assert (first.limit, first.retry_after, second.limit) == ("", None, "reads")
    assert 3000 < second.retry_after < 4000
