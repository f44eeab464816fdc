"""The `stowage` command, run as a user runs it."""

import json
import os
import pty
import subprocess

import pytest

MIB = 1 << 20
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
LOG = f"""Thread,Time,Action,Pointer,Size,Stream
1,0,allocate,0x10,{64 * MIB},0x0
1,0,allocate failure,(nil),{900 * MIB},0x0
1,0,allocate,0x20,{32 * MIB},0x1
1,0,free,0x10,{64 * MIB},0x0
"""


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "job.csv"
    path.write_text(LOG)
    return path


def stowage(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
    command = ["tools/stowage", *arguments]
    return subprocess.run(command, env=NO_GPU, stdout=stdout, stderr=stderr, text=True, check=False)


def test_json_on_the_host_where_there_is_no_gpu(log):
    result = stowage("replay", log, "--json", "--limit", "1GiB")
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert report["backend"] == "host"
    assert (report["allocations"], report["failed_allocations"], report["streams"]) == (2, 1, 2)
    assert report["peak_live_bytes"] == 96 * MIB
    assert 96 * MIB <= report["peak_held_bytes"] <= report["limit_bytes"] == 1024 * MIB
    assert report["ns_per_pair"] > 0


def test_text_tells_of_requests_that_failed_in_the_job(log):
    lines = [" ".join(line.split()) for line in stowage("replay", log).stdout.splitlines()]
    assert "allocations 2 on 2 streams" in lines
    assert any(line.startswith("left out 1 that failed") for line in lines)


def test_a_job_may_be_larger_than_this_machine(log):
    log.write_text(f"Action,Pointer,Size\nallocate,0x1,{300 << 30}\n")
    assert json.loads(stowage("replay", log, "--json").stdout)["peak_held_bytes"] >= 300 << 30


def test_not_fitting_exits_with_1(log):
    result = stowage("replay", log, "--json", "--limit=80MiB")
    assert (result.returncode, result.stdout) == (1, "")
    assert "does not fit" in result.stderr
    assert "allocation 2 of 2" in result.stderr


@pytest.mark.parametrize("command", [["replay"], ["report", "-o", "/dev/null"]])
def test_a_job_past_the_simulated_device_is_told_so(log, command):
    log.write_text(f"Action,Pointer,Size\nallocate,0x1,{400 << 30}\n")
    result = stowage(*command, log)
    assert result.returncode == 1
    assert "peak at 400.00 GiB" in result.stderr
    assert "simulated" in result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--limit", "lots"], '--limit "lots" is not a size'),
        (["--limit", ""], '--limit "" is not a size'),
        (["--backend", "tpu"], "tpu not in"),
        (["--backend", "cuda"], "CUDA"),
        (["--backend", "host", "--device", "0"], "--device needs the cuda backend"),
    ],
)
def test_a_bad_flag_exits_with_2(log, flags, cause):
    result = stowage("replay", log, *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_bad_row_exits_with_2(log):
    log.write_text(LOG + "1,0,free,0x99,8,0x0\n")
    result = stowage("replay", log)
    assert result.returncode == 2
    assert f"{log}: line 6: " in result.stderr


def test_a_missing_or_misspelt_subcommand():
    assert (stowage().returncode, stowage("--help").returncode) == (2, 0)
    assert "relpay" in stowage("relpay").stderr


@pytest.mark.parametrize("arguments", [[], ["job.py", "--epochs", "3"], ["-m", "job"], ["--help"]])
def test_run_points_to_the_python_package(arguments):
    result = stowage("run", *arguments)
    assert result.returncode == 2
    assert "Python package" in result.stderr


def test_lost_output_is_a_failure(log):
    with open("/dev/full", "w") as full:
        assert stowage("replay", log, stdout=full).returncode == 2


def test_progress_shows_on_a_terminal(log):
    screen, terminal = pty.openpty()
    json.loads(stowage("replay", log, "--json", stderr=terminal).stdout)
    os.close(terminal)
    assert b"reading 100%" in os.read(screen, 4096)
