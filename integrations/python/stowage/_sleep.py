"""Device memory that goes back to the driver for a while."""

from ctypes import c_char_p, c_int, c_void_p

from ._library import Handle, bind, bind_destroy, bind_result
from ._pool import Pool, pinned_pool

_create = bind_result("sleep_group_create", c_int, c_char_p, result=c_void_p)
_destroy = bind_destroy("sleep_group_destroy")
_sleep = bind("sleep", c_void_p, c_void_p)
_wake = bind("wake", c_void_p)
_is_asleep = bind_result("is_asleep", c_void_p, result=c_int)


class SleepGroup(Handle):
    """Buffers and tensors that sleep together, and wake at the same addresses.

    They join through `Pool.empty(group=...)` or `stowage.torch.allocate_in`. While they sleep they
    may be freed. Using a member Buffer's bytes raises AsleepError. Another library's tensor is not
    checked, even when it is passed to Stowage: a kernel or a copy that touches it faults.

    Each method may be repeated, loses nothing if it fails, and is thread-safe.
    """

    __slots__ = ("device", "label")

    def __init__(self, label: str, device: int = 0) -> None:
        super().__init__(_create(device, label.encode(errors="replace")), _destroy)
        self.label = label
        self.device = device

    def __repr__(self) -> str:
        state = "asleep" if self.asleep else "awake"
        return f"<stowage.SleepGroup {self.label!r} on device:{self.device}, {state}>"

    @property
    def asleep(self) -> bool:
        return bool(_is_asleep(self))

    def sleep(self, keep_in: Pool | None = None) -> None:
        """Waits for the device, and moves the contents to `keep_in`: by default, pinned memory."""
        _sleep(self, (pinned_pool(self.device) if keep_in is None else keep_in)._handle)

    def discard(self) -> None:
        """Sleeps without keeping the contents. A group that is asleep keeps what it has."""
        _sleep(self, None)

    def wake(self) -> None:
        _wake(self)
