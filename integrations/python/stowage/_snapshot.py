"""Where a pool's memory is."""

from ctypes import c_void_p

from ._library import Handle, bind_destroy, bind_result, bind_text

_take = bind_result("pool_snapshot", c_void_p, result=c_void_p)
_report = bind_text("snapshot_report", c_void_p)
_json = bind_text("snapshot_json", c_void_p)
_destroy = bind_destroy("snapshot_destroy")


class Snapshot:
    """A pool's buffers at one moment. Made by Pool.snapshot."""

    def __init__(self, pool: int) -> None:
        self._handle = Handle(_take(pool), _destroy)

    def report(self) -> str:
        """A table of the live bytes by label."""
        return _report(self._handle)

    def json(self) -> str:
        """The file that PyTorch's memory viewer opens."""
        return _json(self._handle)
