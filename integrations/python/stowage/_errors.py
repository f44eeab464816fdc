"""The C interface's statuses, as exceptions."""


class Error(RuntimeError):
    """A call failed, and changed nothing."""


class InvalidArgumentError(Error, ValueError):
    """A size, device, range or other argument is wrong."""


class OutOfMemoryError(Error, MemoryError):
    """The device, the host or the limit has no room. The message has the figures."""


class UnavailableError(Error):
    """There is no usable CUDA driver or GPU, or this process was forked after CUDA started."""


# Keyed by stowage_status.
_CLASSES: dict[int, type[Error]] = {
    1: InvalidArgumentError,
    6: InvalidArgumentError,
    7: InvalidArgumentError,
    9: OutOfMemoryError,
    10: OutOfMemoryError,
    11: UnavailableError,
}


def error_for(status: int, message: str) -> Error:
    return _CLASSES.get(status, Error)(message)
