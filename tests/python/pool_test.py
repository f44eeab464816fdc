"""Statistics, limits, scopes, snapshots and recordings."""

import json
import subprocess
import sys

import pytest
import stowage

MIB = 1 << 20


@pytest.fixture
def pool():
    pool = stowage.system_pool()
    pool.trim()
    pool.reset_peaks()
    yield pool
    pool.set_limit(None)


def test_statistics_follow_the_buffers(pool):
    allocations = pool.statistics().allocations
    kept = pool.empty(1000)
    pool.empty(5 * MIB)
    now = pool.statistics()
    assert (now.live_bytes, now.peak_live_bytes) == (1000, 5 * MIB + 1000)
    assert now.allocations == allocations + 2
    del kept
    pool.trim()
    assert pool.statistics().held_bytes == 0
    pool.preallocate(16 * MIB)
    assert pool.statistics().held_bytes >= 16 * MIB


def test_a_limit_refuses_and_the_program_goes_on(pool):
    assert pool.limit() is None
    pool.set_limit(16 * MIB)
    first = pool.empty(10 * MIB)
    with pytest.raises(stowage.OutOfMemoryError, match="limit"):
        pool.empty(10 * MIB)
    with pytest.raises(MemoryError):
        pool.set_limit(MIB)
    with pytest.raises(ValueError, match="-1"):
        pool.set_limit(-1)
    assert pool.limit() == 16 * MIB
    del first
    assert pool.empty(10 * MIB).nbytes == 10 * MIB


def test_scopes_nest_label_and_report(pool):
    reports = []
    with pool.scope("step", reports.append) as step:
        with pool.scope("forward", reports.append):
            kept = pool.empty(300)
            pool.empty(700)
        assert step.metrics().own_peak_bytes == 1000
        step.reset_peak()
    assert [(r.label, r.own_bytes, r.own_peak_bytes) for r in reports] == [
        ("step/forward", 300, 1000),
        ("step", 300, 300),
    ]
    assert step.metrics() == reports[1]
    assert (reports[1].current_bytes, reports[1].change_bytes) == (300, 300)
    assert "step/forward" in str(reports[0])

    snapshot = pool.snapshot()
    del kept
    assert "step/forward" in snapshot.report()
    blocks = [b for segment in json.loads(snapshot.json())["segments"] for b in segment["blocks"]]
    assert [b["requested_size"] for b in blocks if b["state"] == "active_allocated"] == [300]


def test_a_scope_is_used_only_with_with(pool):
    scope = pool.scope("step")
    with pytest.raises(stowage.Error, match="not open"):
        scope.metrics()
    with scope, pytest.raises(stowage.Error, match="already open"), scope:
        pass


def test_a_label_stays_text_in_prometheus(pool):
    prometheus = stowage.Prometheus()
    with pool.scope('a "b"', prometheus):
        pool.empty(12345)
    lines = [line for line in prometheus.text().splitlines() if r'"a \"b\""' in line]
    assert any(line.split()[-1] == "12345" for line in lines)


def test_a_recording_replays(pool, tmp_path):
    with pool.record(tmp_path / "trace.csv"):
        buffers = [pool.empty(size) for size in (100, 3 * MIB)]
        del buffers
    replay = [sys.executable, "-m", "stowage", "replay", "--json", tmp_path / "trace.csv"]
    assert json.loads(subprocess.check_output(replay))["peak_live_bytes"] == 3 * MIB + 100
    with pytest.raises(stowage.Error, match="No such file"), pool.record(tmp_path / "a/b.csv"):
        pass


def test_without_a_gpu_the_error_says_so(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for function in (stowage.device_count, stowage.device_pool, stowage.pinned_pool):
        with pytest.raises(stowage.UnavailableError, match="CUDA driver"):
            function()
