"""The comparison's verdicts, its report, and its handling of a worker that fails."""

import sys

import pytest

sys.path.insert(0, "benchmarks")

import compare
import compare_chart
import compare_report
from compare_results import MICRO_CASES, PEERS, Results
from compare_targets import all_targets


@pytest.fixture
def results():
    """Every peer takes 400 ns, but the arena takes 200 on trace b. Stowage takes 50."""

    def figures(ns):
        cases = {case: {"ns": ns} for case in MICRO_CASES}
        for trace in ("a", "b"):
            cases[f"replay/{trace}"] = {"ns": ns}
            cases[f"held/{trace}"] = {"held": 1.03}
            cases[f"fits/{trace}"] = {"fits": 1.01}
        return cases

    run = Results({"GPU": "card"}, ["a", "b"], [], {peer: figures(400) for peer in PEERS})
    run.figures["rmm_arena"]["replay/b"]["ns"] = 200
    run.figures["stowage"] = figures(50)
    return run


def target(results, words):
    (found,) = [target for target in all_targets(results) if words in target.name]
    return found


def test_each_case_is_held_against_its_own_best_peer(results):
    assert target(results, "traces: worst").measured() == (4, "replay/b")
    assert target(results, "traces: mean").measured()[0] == pytest.approx((8 * 4) ** 0.5)


def test_verdicts(results):
    assert target(results, "traces: mean").verdict() == "met"
    assert target(results, "held / peak live: mean").verdict() == "short"
    assert target(results, "held / peak live: worst").verdict() == "met"
    assert target(results, "fits").verdict() == "met, goal too"
    assert target(results, "Get").verdict() == "not measured"


def test_nothing_is_met_on_part_of_the_evidence(results):
    del results.figures["rmm_arena"]["churn_1k"]
    assert target(results, "micro").verdict() == "open: lacks rmm_arena"
    del results.figures["stowage"]["replay/a"]
    assert target(results, "traces: mean").verdict() == "not measured"


def test_a_trace_that_never_fits_is_short(results):
    results.figures["stowage"]["fits/b"] = {"fails_at": 2}
    assert target(results, "fits").verdict() == "short"


def test_a_peer_that_wins_is_listed(results):
    assert compare_report.peer_wins(results, MICRO_CASES, results.traces) == []
    results.figures["torch"]["churn_1k"]["ns"] = 40
    assert compare_report.peer_wins(results, MICRO_CASES, results.traces) == [
        "churn_1k, ns: PyTorch 40.0 against 50.0 (Stowage, handles)"
    ]


def test_held_out_traces_change_no_target_and_no_point(results):
    before = compare_report.summary(results), compare_chart.points(results)
    results.held_out = ["held_out/c"]
    results.figures["stowage"]["held/held_out/c"] = {"held": 3}
    assert (compare_report.summary(results), compare_chart.points(results)) == before
    main_part, held_out_part = compare_report.report(results).split("## Held-out traces")
    assert "| c | 3.000 |" in held_out_part
    assert "| c |" not in main_part


def test_a_fixed_pool_is_charted_at_the_size_that_it_needs(results):
    memory = {point.allocator: point.memory for point in compare_chart.points(results)}
    assert (memory["rmm_pool"], memory["torch"]) == (1.01, 1.03)


def test_messages_stay_text(results):
    results.failures.append("a | <b>\n[c]")
    assert "- a \\| \\<b\\> \\[c\\]\n" in compare_report.report(results)


def test_a_crash_costs_only_its_own_case():
    worker = """
import json, os, signal, sys
for case in sys.argv[2:]:
    if case == "hangs":
        os.kill(os.getpid(), signal.SIGALRM)
    outcome = {"error": "no room"} if case == "fails" else {"figures": {"ns": 1}}
    print(json.dumps({"case": case} | outcome), flush=True)
"""
    run = Results({}, [], [])
    cases = ["first", "fails", "hangs", "last"]
    compare.measure("driver", cases, [sys.executable, "-c", worker], run)
    assert list(run.figures["driver"]) == ["first", "last"]
    assert run.failures == ["driver, fails: no room", "driver, hangs: took too long"]
