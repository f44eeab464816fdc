"""Has Bazel build the package, for `./dev package` and `pip install` alike."""

import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BazelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        subprocess.run([root / "dev", "bazel", "build", "//integrations/python:site"], check=True)
        package = root / "bazel-bin/integrations/python/site/stowage"
        build_data["force_include"] = {str(package): "stowage"}
        build_data["pure_python"] = False
        build_data["tag"] = f"cp310-abi3-{sysconfig.get_platform().replace('-', '_')}"
