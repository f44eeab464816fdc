"""The comparison's verdicts, its report, and its handling of a worker that fails."""

import itertools
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

sys.path.insert(0, "benchmarks")

import compare_chart
import compare_pytorch
import compare_report
import write_docs
from compare_results import MICRO_CASES, PEERS, Results
from compare_targets import all_targets
from compare_turns import Cores, Worker, measure_in_rounds, measure_once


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
    assert compare_report.peer_wins(results, "stowage", MICRO_CASES, "ns") == []
    results.figures["torch"]["churn_1k"]["ns"] = 40
    assert "| Micro cases | churn_1k (PyTorch, 1.250x) |  |" in compare_report.report(results)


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


# Logs its turns in the file that it is given. A case gets slower, and then quicker.
WORKER = """
import json, os, signal, sys
log, allocator = sys.argv[1:3]
print(json.dumps({"ready": True}), flush=True)
for case, ns in zip(map(str.strip, sys.stdin), [5, 5, 9, 9, 3, 3, 7, 7]):
    if case == "hangs":
        os.kill(os.getpid(), signal.SIGALRM)
    with open(log, "a") as turns:
        print(allocator, case, *os.sched_getaffinity(0), file=turns)
    answer = {"error": "no room"} if case == "fails" else {"figures": {"ns": ns, "remaps": ns}}
    print(json.dumps(answer), flush=True)
"""


def test_a_crash_costs_only_its_own_case(tmp_path):
    run = Results({}, [], [])
    command = [sys.executable, "-c", WORKER, str(tmp_path / "log")]
    measure_once(Worker("driver", command, ["first", "fails", "hangs", "last"]), run)
    assert list(run.figures["driver"]) == ["first", "last"]
    assert run.failures == ["driver, fails: no room", "driver, hangs: took too long"]


def test_a_worker_that_does_not_start_says_why():
    run = Results({}, [], [])
    measure_in_rounds([Worker("driver", [sys.executable, "-c", "exit('no card')"], ["a"])], 9, run)
    assert run.failures == ["driver does not start: stopped no card"]


def test_allocators_take_turns_on_one_core_and_each_keeps_its_best_round(tmp_path):
    run = Results({}, [], [])
    command = [sys.executable, "-c", WORKER, str(tmp_path / "log")]
    workers = [Worker(name, command, ["a", "b"]) for name in ("x", "y", "z")]
    measure_in_rounds(workers, 4, run, clock=itertools.count().__next__)
    for name in "xyz":
        assert run.rounds[name] == {"a": [5, 9, 3], "b": [5, 9]}
        assert run.figures[name]["a"] == {"ns": 3, "remaps": 5}
    turns = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    for start in range(0, len(turns), 3):
        assert len({case for _, case, _core in turns[start : start + 3]}) == 1
    assert {name for name, *_ in turns[::3]} == {"x", "y", "z"}


def test_the_next_quiet_core_is_chosen_or_else_the_least_slow(monkeypatch):
    seconds = {0: 1.6, 1: 1.1, 2: 1.0}
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(seconds))
    monkeypatch.setattr(Cores, "_probe", lambda _, core: seconds[core])
    cores = Cores()
    assert [cores.quiet_one() for _ in range(3)] == [1, 2, 1]
    seconds.update({0: 1.5, 1: 1.7, 2: 1.6})
    assert cores.quiet_one() == 0


def test_pytorchs_processes_run_each_round_on_the_same_core(monkeypatch):
    def job(_job, _name, rounds, _limit):
        yield
        places = []
        for _ in range(rounds):
            places.append(os.sched_getaffinity(0))
            yield
        yield places

    monkeypatch.setattr(compare_pytorch, "run_job", job)
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork) as first, ProcessPoolExecutor(1, fork) as second:
        places, others = compare_pytorch.measure("job", {"a": first, "b": second}, 4)
        assert first.submit(os.sched_getaffinity, 0).result() == os.sched_getaffinity(0)
    assert places == others
    assert [len(cores) for cores in places] == [1] * 4


def test_a_pytorch_jobs_speed_comes_with_its_spread():
    stock, ours = (
        compare_pytorch.Result("job", "name", seconds, 1, 1, 1, "")
        for seconds in ([1, 2, 3], [2, 2, 1])
    )
    assert "speed 120.0% (median 100.0%,  50% to 300%)" in compare_pytorch.describe(ours, stock)


def test_the_docs_take_a_runs_tables_by_heading(results):
    reports = {"compare.md": write_docs.sections(compare_report.report(results))}
    other = "<!-- from other.md: Kept -->\nold\n<!-- end -->\n"
    page = f"before\n<!-- from compare.md: Fits -->\nstale\n<!-- end -->\n{other}"
    missing = []
    filled = write_docs.fill(page, reports, missing)
    assert filled.startswith("before\n") and filled.endswith(other)
    assert "| a | 1.01 |" in filled and "stale" not in filled
    assert missing == ["other.md: Kept"]
    assert write_docs.fill(filled, reports, []) == filled


def test_the_docs_take_a_steps_table_and_several_folders(tmp_path, monkeypatch):
    logs = {
        "first": "### a\n\n    $ a\n    | x |\n    | --- |\n    noise\n    | 1 |\n",
        "second": "### b\n\n    $ b\n    text\n\n### c (FAILED: exit 1)\n\n    $ c\n",
    }
    for name, log in logs.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.md").write_text(log)

    def page(*contents):
        return "".join(
            f"<!-- from log.md: {step} -->\n\n{content}\n\n<!-- end -->\n"
            for step, content in zip("abc", contents, strict=True)
        )

    (tmp_path / "README.md").write_text(page("old", "old", "old"))
    monkeypatch.setattr(write_docs, "ROOT", tmp_path)
    monkeypatch.setattr("sys.argv", ["write_docs.py", *(str(tmp_path / name) for name in logs)])
    with pytest.raises(SystemExit, match=r"were:\n  log\.md: c\n  compare\.svg$"):
        write_docs.main()
    expected = page("| x |\n| --- |\n| 1 |", "    $ b\n    text", "old")
    assert (tmp_path / "README.md").read_text() == expected
