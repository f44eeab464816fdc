"""Sharing device buffers with another process."""

import math
import time
from collections.abc import Callable
from ctypes import POINTER, c_int, c_void_p
from typing import Protocol, TypeVar

from . import _native, _share
from ._buffer import Buffer, check_stream
from ._errors import TimedOutError
from ._library import Handle, bind, bind_destroy, bind_result

_export = bind_result("buffer_export", c_void_p, c_int, c_int, result=c_void_p)
_receive_ticket = bind_result("ticket_receive", c_int, c_int, result=c_void_p)
_destroy_ticket = bind_destroy("ticket_destroy")
_import = bind("buffer_import", c_void_p, c_int, POINTER(c_void_p), POINTER(c_void_p))
_signal = bind("link_signal", c_void_p, c_void_p)
_wait = bind("link_wait", c_void_p, c_int)
_destroy_link = bind_destroy("link_destroy")

# Python handles signals only between calls, so no call waits longer than this.
_LONGEST_WAIT_MS = 100

_Result = TypeVar("_Result")


class Socket(Protocol):
    """A connected Unix socket, such as one of `socket.socketpair` or `multiprocessing.Pipe`."""

    def fileno(self) -> int: ...


class Link(Handle):
    """Orders the work of the two processes that share a buffer. Drop it if none is needed."""

    __slots__ = ("_device",)

    def __init__(self, link: int, device: int) -> None:
        super().__init__(link, _destroy_link)
        self._device = device

    def signal(self, stream: int | None = None) -> None:
        """Lets the other side's next `wait` return, once this side's work so far is done.

        That is the work on the CUstream `stream`, with no wait here; or else on the whole device,
        which this call then waits for.
        """
        if stream is None:
            stream = drained_stream(self._device)
        _signal(self, check_stream(stream))

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until the other side's next signal. Raises TimedOutError or PeerGoneError."""
        _within(timeout, lambda milliseconds: _wait(self, milliseconds))


def send(socket: Socket, buffer: Buffer, timeout: float | None = None) -> Link:
    """Gives the process at the other end a buffer from `Pool.empty(shareable=True)`.

    It sees the bytes as the work so far leaves them, and later writes on either side.
    """
    whole = buffer._contiguous()._c_buffer
    link = _within(timeout, lambda milliseconds: _export(whole, socket.fileno(), milliseconds))
    return Link(link, buffer._gpu)


def receive(socket: Socket, timeout: float | None = None) -> tuple[Buffer, Link]:
    """The next buffer that was sent, as bytes: `view` gives it a shape and a type.

    `timeout` is for its arrival. The call then waits for the sender's work on it.
    """
    ticket = Handle(
        _within(timeout, lambda milliseconds: _receive_ticket(socket.fileno(), milliseconds)),
        _destroy_ticket,
    )
    buffer, link = c_void_p(), c_void_p()
    _within(None, lambda milliseconds: _import(ticket, milliseconds, buffer, link))
    received = _native.own(Buffer, buffer.value or 0)
    return received, Link(link.value or 0, received._gpu)


def drained_stream(device: int) -> int:
    """Waits for the device, and returns a stream that no capture involves."""
    _share.wait_for_device(device)
    return _native.buffer_stream(device)


def _within(timeout: float | None, attempt: Callable[[int], _Result]) -> _Result:
    end = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        left = 1000 * (end - time.monotonic())
        try:
            return attempt(math.ceil(max(0, min(left, _LONGEST_WAIT_MS))))
        except TimedOutError:
            if not left > _LONGEST_WAIT_MS:
                raise TimedOutError(f"the other process was not ready in {timeout} s") from None
