"""The C interface's statuses, as exceptions."""

import errno


class Error(RuntimeError):
    """A call failed, and changed nothing."""


class InvalidArgumentError(Error, ValueError):
    """A size, device, range or other argument is wrong."""


class OutOfMemoryError(Error, MemoryError):
    """The device, the host or the limit has no room. The message has the figures."""


class UnavailableError(Error):
    """There is no usable CUDA driver or GPU, or this process was forked after CUDA started."""


class AsleepError(Error):
    """The buffer's sleep group must wake first."""


class StrayWriteError(Error):
    """A kernel wrote outside its buffer, or into a freed one. The message names each buffer."""


class TimedOutError(Error, TimeoutError):
    """The other process was not ready in time."""


class PeerGoneError(Error, BrokenPipeError):
    """The other process ended, or closed its socket or link."""


# Keyed by stowage_status.
_CLASSES: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    6: InvalidArgumentError,
    7: InvalidArgumentError,
    9: OutOfMemoryError,
    10: OutOfMemoryError,
    11: UnavailableError,
    16: AsleepError,
    17: StrayWriteError,
}
_BY_ERRNO: dict[int, type[Error]] = {errno.ETIMEDOUT: TimedOutError, errno.EPIPE: PeerGoneError}


def error_for(status: int, errno_code: int, message: bytes) -> Error:
    error_class = _CLASSES.get(status) or _BY_ERRNO.get(errno_code, Error)
    return error_class(message.decode(errors="replace"))
