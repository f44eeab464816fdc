"""Installs Stowage into PyTorch and CuPy as soon as each has been imported.

`stowage run` puts this file's folder first on PYTHONPATH, so Python runs it at start-up. Nothing
is imported early: a script may still set CUDA_VISIBLE_DEVICES above its own imports.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class _InstallingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, framework: str) -> None:
        self._loader = loader
        self._framework = framework

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _install(self._framework)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        framework = name.removeprefix("stowage.")
        if framework not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                # A folder that merely has the name is no framework.
                if spec.loader is not None:
                    spec.loader = _InstallingLoader(spec.loader, framework)  # type: ignore[assignment]
                return spec
        return None


def _install(framework: str) -> None:
    # If the adapter's own import led here, it is not ready yet, and its end leads here again.
    install = getattr(importlib.import_module(f"stowage.{framework}"), "install", None)
    if install is not None and framework in _waiting:
        _waiting.remove(framework)
        try:
            install()
        except ImportError as error:
            # A script's `except ImportError` must not take this for a missing framework.
            raise RuntimeError(f"Stowage could not be installed into {framework}") from error


def _run_the_hidden_sitecustomize() -> None:
    search = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", search)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_waiting = {"cupy", "torch"}
sys.meta_path.insert(0, _Finder())
_run_the_hidden_sitecustomize()
