"""Stowage: the storage layer of tensor runtimes."""

from ._errors import Error, OutOfMemoryError, UnavailableError
from ._library import include_dir, library_path

__all__ = ["Error", "OutOfMemoryError", "UnavailableError", "include_dir", "library_path"]
