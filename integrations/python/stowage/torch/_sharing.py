"""CUDA tensors through torch.multiprocessing.

A storage travels as a socket that holds its ticket, by multiprocessing's own way to pass
descriptors. The receiver needs this package, but not the adapter.
"""

import contextlib
import functools
import multiprocessing.context
import multiprocessing.reduction
import os
import resource
import socket
import threading
import uuid
import weakref
from collections.abc import Callable
from ctypes import c_int, c_uint64, c_void_p
from typing import Any

import torch
from torch.multiprocessing import reductions

from .._exchange import drained_stream, receive
from .._library import bind
from . import _queues
from ._adapter import Shareable, adapter

_export = bind("export_pointer", c_void_p, c_uint64, c_int, c_void_p, c_int, c_int, c_void_p)
_NO_TIMEOUT = -1

_Reduction = tuple[Callable[..., Any], tuple[Any, ...]]


def install() -> None:
    stock = reductions.reduce_tensor
    reduce = functools.partial(_reduce_tensor, stock)
    # Sparse and nested tensors reach their parts by this name.
    reductions.reduce_tensor = reduce
    for kind in (torch.Tensor, torch.nn.Parameter, *torch._tensor_classes):
        multiprocessing.reduction.register(kind, reduce)
    # So that Queue.put's search knows it for a resource, and exports nothing.
    multiprocessing.reduction.register(_Outgoing, _Outgoing.__reduce__)
    torch.UntypedStorage.share_memory_ = _moving(torch.UntypedStorage.share_memory_)
    _queues.prepare_in_put(reduce)


def _make_shareable(storage: torch.UntypedStorage) -> Shareable:
    """The result's `share_id` is a number that no other memory of this process has."""
    result: Shareable = adapter().stowage_torch_make_shareable(storage._cdata)
    if result.failure is not None:
        kind = torch.OutOfMemoryError if result.out_of_memory else RuntimeError
        raise kind(result.failure.decode(errors="replace"))
    return result


def _moving(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def share_memory_(storage: torch.UntypedStorage, *arguments: Any, **options: Any) -> Any:
        # What was received from another process has another deleter, and needs nothing.
        if storage.is_cuda and storage.nbytes() and torch._C._has_Standard_Deleter(storage._cdata):
            _make_shareable(storage)
        return stock(storage, *arguments, **options)

    return share_memory_


def _reduce_tensor(stock: Callable[[torch.Tensor], _Reduction], tensor: torch.Tensor) -> _Reduction:
    is_dense = tensor.is_cuda and tensor.layout == torch.strided and not tensor.is_nested
    stock_refuses = not tensor.is_leaf or any(getattr(tensor, "names", ()))
    if not is_dense or stock_refuses or not tensor.untyped_storage().nbytes():
        return stock(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    place = (tensor.storage_offset(), tensor.size(), tensor.stride(), tensor.requires_grad)
    marks = torch._utils.get_tensor_metadata(tensor)  # Of a conjugate or negative view.
    storage = _Outgoing.of(tensor.untyped_storage())
    return _rebuild_tensor, (type(tensor), storage, tensor.dtype, place, marks)


def _rebuild_tensor(
    kind: type,
    storage: torch.UntypedStorage,
    dtype: torch.dtype,
    place: tuple[Any, ...],
    marks: dict[str, bool],
) -> torch.Tensor:
    typed = reductions.rebuild_typed_storage(storage, dtype)
    tensor = reductions.rebuild_tensor(kind, typed, place)
    torch._utils.set_tensor_metadata(tensor, marks)
    return tensor


class _Outgoing:
    """A shareable storage, which pickles as an export. Its views in one pickle share the export."""

    _process = uuid.uuid4().bytes
    _by_share_id: "weakref.WeakValueDictionary[int, _Outgoing]" = weakref.WeakValueDictionary()

    def __init__(self, storage: torch.UntypedStorage, memory: Shareable) -> None:
        self._storage = storage
        self._size = memory.size
        self._key = (self._process, memory.share_id)

    @classmethod
    def forget_parent(cls) -> None:
        """A forked child counts its share ids apart from its parent and its siblings."""
        cls._process = uuid.uuid4().bytes
        cls._by_share_id = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, storage: torch.UntypedStorage) -> "_Outgoing":
        memory = _make_shareable(storage)
        return cls._by_share_id.setdefault(memory.share_id, cls(storage, memory))

    def __reduce__(self) -> _Reduction:
        device, address = self._storage.device.index, self._storage.data_ptr()
        # A queue pickles on a thread of its own, which cannot know the writer's stream.
        stream = drained_stream(device)
        near, far = socket.socketpair()
        with near, far:
            _allow_more_descriptors(far)
            _export(address, self._size, device, stream, near.fileno(), _NO_TIMEOUT, None)
            return _rebuild_storage, (self._key, _pass_on(far))


os.register_at_fork(after_in_child=_Outgoing.forget_parent)


def _allow_more_descriptors(line: socket.socket) -> None:
    """Each storage on its way counts four times towards the limit, which a large model reaches."""
    with line.dup() as probe:
        open_already = probe.fileno()  # A new descriptor gets the lowest free number.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 4 * open_already > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


class _Inheritance(threading.local):
    """Descriptors for a child that this thread is spawning.

    The child takes them at its start, which is after the pickling. They stay open until this thread
    pickles for another child, or this one's Process is gone.
    """

    _closer: "weakref.finalize[[], Any] | None" = None

    def keep(self, child: object, line: socket.socket) -> socket.socket:
        current = self._closer and self._closer.peek()
        if not current or current[0] is not child:
            if self._closer:
                self._closer()
            self._lines = contextlib.ExitStack()
            self._closer = weakref.finalize(child, self._lines.close)
        return self._lines.enter_context(line.dup())


_inheritance = _Inheritance()


def _pass_on(line: socket.socket) -> Any:
    """What gives the receiver a descriptor of `line`, which the caller may close."""
    if child := multiprocessing.context.get_spawning_popen():
        line = _inheritance.keep(child, line)
    return multiprocessing.reduction.DupFd(line.fileno())


def _rebuild_storage(key: object, descriptor: Any) -> torch.UntypedStorage:
    with socket.socket(fileno=descriptor.detach()) as line:
        storage = reductions.storage_from_cache(torch.UntypedStorage, key)
        if storage is None:
            buffer, _ = receive(line)
            storage = torch.from_dlpack(buffer).untyped_storage()
            reductions.shared_cache[key] = reductions.StorageWeakRef(storage)
    return storage
