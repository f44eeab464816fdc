"""`python -m stowage`, with stand-ins for the frameworks and their adapters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import stowage


@pytest.fixture
def command(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(stowage.__file__).parent, site / "stowage", copy_function=shutil.copy)
    for folder in ("stowage", "stowage/torch"):
        (site / folder).chmod(0o755)
    shutil.rmtree(site / "stowage/torch")
    for name in ("torch", "cupy"):
        (site / f"{name}.py").write_text("installs = 0")
        adapter = site / f"stowage/{name}.py"
        adapter.unlink(missing_ok=True)
        adapter.write_text(f"import {name}\ndef install(): {name}.installs += 1")
    (site / "sitecustomize.py").write_text("import sys; sys.customized = True")

    def run(*arguments, script="", python=("-B", "-m", "stowage")):
        (tmp_path / "job.py").write_text(script)
        return subprocess.run(
            [sys.executable, *python, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize(
    "imports",
    [
        "import torch, cupy",
        "import stowage.torch, stowage.cupy, torch, cupy",
        "import importlib.util as u; u.find_spec('torch'); import cupy, torch, stowage.torch",
    ],
)
def test_run_installs_once_into_each_framework(command, imports):
    result = command("run", "job.py", script=f"{imports}\nprint(torch.installs, cupy.installs)")
    assert (result.stdout, result.stderr) == ("1 1\n", "")


@pytest.mark.parametrize("target", [["job.py"], ["-m", "job"]])
def test_the_script_runs_as_python_would_run_it(command, target):
    script = """import sys
print(__name__, sys.argv[1:], 'torch' in sys.modules, sys.customized, sys.dont_write_bytecode)
sys.exit(7)"""
    result = command("run", *target, "--help", "a b;$c", script=script)
    assert result.stdout == "__main__ ['--help', 'a b;$c'] False True True\n"
    assert result.returncode == 7


@pytest.mark.parametrize("python", ["-OBm stowage", "-BOmstowage", "-BX utf8 -O -m stowage"])
def test_options_may_be_joined_and_the_programs_own_are_left_alone(command, python):
    script = "import sys, torch; print(sys.flags.optimize, sys.argv[1:], torch.installs)"
    for target in (["job.py"], ["-Wignore::ImportWarning", "-um", "job"]):
        result = command("run", *target, "-E", script=script, python=python.split())
        assert (result.stdout, result.stderr) == ("1 ['-E'] 1\n", "")


def test_child_processes_are_on_stowage_too(command):
    child = "import torch; print(torch.installs)"
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert command("run", "job.py", script=script).stdout == "1\n"


def test_help_and_mistakes(command):
    text = command("--help").stdout
    assert "replay" in text and "stowage run" in text
    for arguments, cause in [
        (["run"], "usage"),
        (["run", "missing.py"], "missing.py"),
        (["run", "-I", "job.py"], "PYTHONPATH"),
        (["run", "-uE", "job.py"], "PYTHONPATH"),
        (["run", "-W", "error", "-u", "-Sm", "job"], "PYTHONPATH"),
        (["runn"], "runn"),
    ]:
        result = command(*arguments)
        assert result.returncode == 2
        assert cause in result.stderr
