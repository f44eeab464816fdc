"""The examples that the fake driver can run. scripts/gpu_run runs them all on a GPU."""

import runpy

import pytest


@pytest.mark.parametrize(
    ("name", "printed"), [("grow", " 16384 tokens:  65536 KiB"), ("sleep", "asleep>: gave back")]
)
def test_an_example_runs(fake_gpu, capsys, name, printed):
    runpy.run_path(f"examples/python/{name}.py", run_name="__main__")
    assert printed in capsys.readouterr().out
