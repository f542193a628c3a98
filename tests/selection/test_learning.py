import json
import math
import random
import subprocess
import sys

import pytest

from custos import Candidate, DecisionPipeline, InvalidInput, Store, rules
from tests.selection.support import calls, custos, names

PROPOSED = calls(low=0.2, high=0.6)


@pytest.mark.parametrize(
    "strategy, parameters, expected",
    [
        ("softmax", {}, {"high": 1 / (1 + math.exp(-0.4)), "low": 1 / (1 + math.exp(0.4))}),
        ("softmax", {"temperature": 1e-9}, {"high": 1, "low": 0}),
        ("linear", {}, {"high": 0.75, "low": 0.25}),
        ("uniform", {}, {"low": 0.5, "high": 0.5}),
        ("threshold", {}, {"high": 1}),
        ("threshold", {"min_score": 0.2}, {"high": 1, "low": 1}),
    ],
)
def test_each_strategy_gives_its_pressures(pipe, strategy, parameters, expected):
    result = pipe.guard(PROPOSED, strategy=strategy, top_k=None, **parameters)
    assert names(result) == list(expected)
    assert {entry["name"]: entry["pressure"] for entry in result["selected"]} == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize("strategy", ["softmax", "linear", "uniform", "ucb1"])
def test_calls_without_confidence_keep_their_order_and_none_is_dropped(pipe, strategy):
    assert names(pipe.guard([{"name": name} for name in "cab"], strategy=strategy, top_k=None)) == list("cab")


def test_what_is_outranked_still_passed_the_rules(pipe):
    result = pipe.guard(PROPOSED)
    assert [(entry["name"], entry["reason"]) for entry in result["rejected"]] == [
        ("low", "ranked below top_k")
    ]
    assert [entry["passed"] for entry in result["gate_results"]] == [True, True]


def test_ucb1_tries_every_tool_and_then_mostly_takes_the_best(pipe):
    chosen = [names(pipe.guard(PROPOSED, strategy="ucb1", exploration_weight=0.5))[0] for _ in range(40)]
    assert chosen[:2] == ["high", "low"] and 2 < chosen.count("low") < 12
    assert pipe.selection_counts() == {"high": chosen.count("high"), "low": chosen.count("low")}
    assert pipe.reset_selection_counts("low") == 1 and list(pipe.selection_counts()) == ["high"]


@pytest.mark.parametrize("strategy", ["softmax", "linear", "ucb1"])
def test_the_loop_learns_to_prefer_the_tool_that_works(pipe, strategy):
    luck, works, chosen = random.Random(1), {"flaky": 0.2, "solid": 0.9}, []
    for _ in range(80):
        (entry,) = pipe.guard(calls(flaky=0.9, solid=0.5), strategy=strategy)["selected"]
        pipe.finish(entry, error=luck.random() > works[entry["name"]])
        chosen.append(entry["name"])
    assert chosen[0] == "flaky" and chosen[-40:].count("solid") >= 38


def test_a_good_outcome_never_lowers_a_tools_rank(pipe):
    scores = []
    for reward in (0.001, 1, 0, 50, 1):
        pipe.record_outcome("a", reward)
        (entry,) = pipe.guard(calls(b=0.89, a=0.9))["selected"]
        assert (entry["name"], entry["confidence"]) == ("a", 0.9)
        scores.append(entry["score"])
    assert scores == sorted(scores) and scores[0] > 0.9


def test_a_tool_with_a_long_good_record_is_dropped_soon_after_it_breaks(pipe):
    for reward in [1] * 200 + [-1] * 11:
        pipe.record_outcome("a", reward)
    assert names(pipe.guard(calls(a=0.5, b=0.5))) == ["b"]


def test_learning_does_not_get_a_call_past_the_rules(pipe):
    pipe.record_outcome("low", 100)
    assert names(pipe.guard(PROPOSED, [rules.high_confidence(0.5)], top_k=None)) == ["high"]


@pytest.mark.parametrize(
    "comparison, reward",
    [
        ({"expected": "x", "actual": "x"}, 1),
        ({"expected": "x", "actual": "y", "strategy": "binary"}, -1),
        ({"expected": 0.5, "actual": 0.75, "strategy": "proportional"}, 0.25),
        ({"expected": 1, "actual": 1.1, "strategy": "threshold"}, 1),
        ({"expected": 1, "actual": 1.1, "strategy": "threshold", "tolerance": 0.05}, -1),
    ],
)
def test_each_kind_of_reward(pipe, comparison, reward):
    assert pipe.record("decision", **comparison).reward == reward
    assert pipe.record_outcome("a", **comparison)["new_score"] == pytest.approx(reward / 10)


@pytest.mark.parametrize("given", [(float("nan"),), ("1",), (1, -0.1), ()])
def test_a_bad_reward_spoils_no_score(pipe, given):
    with pytest.raises(InvalidInput):
        pipe.record_outcome("a", *given)
    assert pipe.governance_report()["scores"] == {}


def test_the_adaptive_threshold_rises_while_outcomes_are_good(pipe):
    def admitted():
        return names(pipe.guard(calls(a=0.45), strategy="threshold", min_score="adaptive"))

    assert (pipe.adaptive_threshold(), admitted()) == (0.3, ["a"])
    pipe.record_outcome("other", 1)
    assert (pipe.adaptive_threshold(), admitted()) == (pytest.approx(0.6), [])


def test_processes_that_learn_together_lose_no_reward(pipe):
    code = "import custos\np = custos.DecisionPipeline()\n"
    code += "for _ in range(50): p.record_outcome('a', 1, 0.001); p.guard([{'name': 'a'}])"
    workers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    report = pipe.governance_report()
    assert (report["scores"], report["selections"], report["total_feedback"]) == (
        {"a": 0.15},
        {"a": 150},
        150,
    )
    assert pipe.audit.verify()["valid"] and len(pipe.audit.query(limit=None)) == 150


@pytest.mark.parametrize(
    "ending",
    [
        "if not os.fork(): p.guard([{'name': 'a'}]); os._exit(0)\nos.wait()",
        "p.guard([{'name': 'a'}])\nwhile not sqlite3.connect(db)"
        ".execute('SELECT * FROM counts WHERE value = 2').fetchall(): time.sleep(0.05)\nos._exit(0)",
    ],
    ids=["in a forked child", "with no exit handler"],
)
def test_each_selection_is_counted_once(pipe, ending):
    code = "import custos, os, sqlite3, time\ndb = custos.Store().store_dir / 'scores.sqlite'\n"
    code += "p = custos.DecisionPipeline()\np.guard([{'name': 'a'}])\n"
    subprocess.run([sys.executable, "-c", code + ending], check=True, timeout=60)
    assert pipe.selection_counts() == {"a": 2}


def test_scores_are_reported_and_reset_from_the_command_line(pipe):
    pipe.record_outcome("good", 1)
    pipe.record_outcome("bad\x1b[2J", -1)
    table = custos("scores").stdout
    assert "+0.100" in table and "bad⟨U+001B⟩[2J" in table
    assert custos("scores", "reset", "good").returncode == 0
    assert json.loads(custos("scores", "--json").stdout)["scores"] == {"bad\x1b[2J": -0.1}
    assert pipe.reset_scores() == 1 and DecisionPipeline().governance_report()["scores"] == {}


def test_the_command_creates_nothing_in_the_wrong_folder(home):
    assert custos("scores").returncode == 2 and not home.exists()


def test_triggers_fire_keep_their_state_and_survive_one_that_fails(pipe):
    pipe.trigger.register("broken", lambda context: context["missing"])
    pipe.trigger.register(
        "hot", lambda context: context["heat"] > 9, lambda _: pipe.trigger.remove("broken") or "cooled"
    )
    assert [(one["name"], one["status"]) for one in pipe.evaluate_triggers({"heat": 1})] == [
        ("broken", "failed")
    ]
    assert pipe.evaluate_triggers({"heat": 10})[1]["result"] == "cooled"
    assert pipe.summary()["trigger"]["triggers"]["hot"]["status"] == "fired"
    pipe.trigger.reset_all()
    state = pipe.trigger.summary()["triggers"]["hot"]
    assert (state["status"], state["fire_count"], state["last_fired"]) == ("idle", 1, None)


def test_the_parts_close_the_loop_on_candidates_that_the_caller_holds(pipe):
    candidates = [Candidate("1", "a", 0.55), Candidate("2", "b", 0.5)]
    assert pipe.run_cycle(candidates, {})["selected"] == [candidates[0]]
    pipe.linkage.record_outcome("1", "done", "failed", candidates)
    assert pipe.select(candidates) == [candidates[1]]
    pipe.selector.save_state("today", candidates)
    assert DecisionPipeline().selector.load_state("today") == candidates


def test_a_store_keeps_named_checkpoints(tmp_path):
    Store(tmp_path).save("plan", {"step": 2})
    store = Store(tmp_path)
    assert (store.list_checkpoints(), store.load("plan")) == (["plan"], {"step": 2})
    assert store.delete("plan") and store.load("plan") is None
