"""Makes Queue.put move its tensors before it returns.

A queue pickles later, on another thread. A storage that moved there could lose the writes that the
caller launches meanwhile, and a refusal would reach nobody.
"""

import contextlib
import functools
import pickle
import types
from collections.abc import Callable
from multiprocessing.queues import JoinableQueue, Queue
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch


class _TensorFinder(pickle.Pickler):
    """Goes through what pickling would, but writes nothing and passes no resource on."""

    def __init__(self) -> None:
        super().__init__(types.SimpleNamespace(write=id), 5, buffer_callback=lambda _: None)
        self.found: list[torch.Tensor] = []

    def reducer_override(self, value: Any) -> Any:
        is_resource = type(value) in ForkingPickler._extra_reducers  # type: ignore[attr-defined]
        if not is_resource or isinstance(value, (types.MethodType, functools.partial)):
            return NotImplemented
        if isinstance(value, torch.Tensor) and value.is_cuda:
            self.found.append(value)
        return int, ()


def prepare_in_put(prepare: Callable[[torch.Tensor], object]) -> None:
    for kind in (Queue, JoinableQueue):
        kind.put = _preparing(kind.put, prepare)  # type: ignore[method-assign]


def _preparing(stock: Callable[..., None], prepare: Callable[[torch.Tensor], object]) -> Any:
    @functools.wraps(stock)
    def put(queue: Any, obj: object, *arguments: Any, **options: Any) -> None:
        # An executor's queue reports failures itself, and its thread must not see them.
        reports_failures = queue._on_queue_feeder_error is not Queue._on_queue_feeder_error  # type: ignore[attr-defined]
        if torch.cuda.is_initialized() and not reports_failures:
            finder = _TensorFinder()
            with contextlib.suppress(Exception):  # The queue meets it again, and says so.
                finder.dump(obj)
            for tensor in finder.found:
                prepare(tensor)
        stock(queue, obj, *arguments, **options)

    return put
