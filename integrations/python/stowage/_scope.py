"""Labelled scopes: what a part of a program does to a pool."""

import ctypes
import dataclasses
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int64, c_uint64, c_void_p

from ._errors import Error
from ._library import Handle, bind, bind_destroy, bind_result, bind_text, library


@dataclasses.dataclass(frozen=True)
class ScopeMetrics:
    """A scope's figures. `str` gives them as one readable line."""

    pool: str
    label: str
    current_bytes: int
    """The whole pool's live bytes."""
    change_bytes: int
    """Since the scope began."""
    peak_bytes: int
    held_bytes: int
    own_bytes: int
    """Only the live buffers made in this scope, or in one inside it."""
    own_peak_bytes: int
    unix_nanoseconds: int

    def __str__(self) -> str:
        return _line(_to_c(self))


MetricsSink = Callable[[ScopeMetrics], object]


class _CMetrics(ctypes.Structure):
    _fields_ = (
        ("pool", c_char_p),
        ("label", c_char_p),
        ("current_bytes", c_uint64),
        ("change_bytes", c_int64),
        ("peak_bytes", c_uint64),
        ("held_bytes", c_uint64),
        ("own_bytes", c_uint64),
        ("own_peak_bytes", c_uint64),
        ("unix_nanoseconds", c_int64),
    )


def _to_c(metrics: ScopeMetrics) -> _CMetrics:
    pool, label, *figures = dataclasses.astuple(metrics)
    return _CMetrics(pool.encode(), label.encode(), *figures)


def _from_c(metrics: _CMetrics) -> ScopeMetrics:
    pool, label, *figures = (getattr(metrics, field[0]) for field in metrics._fields_)
    return ScopeMetrics(pool.decode(), label.decode(), *figures)


_begin = bind_result("scope_begin", c_void_p, c_char_p, c_void_p, c_void_p, result=c_void_p)
_read = bind_result("scope_read", c_void_p, result=_CMetrics)
_reset_peak = bind("scope_reset_peak", c_void_p)
_end = bind_destroy("scope_end")
_line = bind_text("metrics_line", POINTER(_CMetrics))
_new_prometheus = bind_result("prometheus_create", result=c_void_p)
_prometheus_text = bind_text("prometheus_text", c_void_p)
_destroy_prometheus = bind_destroy("prometheus_destroy")
_prometheus_sink = ctypes.CFUNCTYPE(None, POINTER(_CMetrics), c_void_p)(
    ("stowage_prometheus_sink", library)
)


class Scope:
    """Made by Pool.scope, and open inside its `with`. One thread's scopes on a pool nest."""

    def __init__(self, pool: c_void_p, name: str, sink: MetricsSink | None) -> None:
        self._pool = pool
        self._name = name.encode(errors="replace")
        self._sink = sink
        self._handle: Handle | None = None
        self._final: ScopeMetrics | None = None

    def __enter__(self) -> "Scope":
        if self._handle is not None:
            raise Error("the scope is already open")
        self._handle = Handle(_begin(self._pool, self._name, None, None), _end)
        return self

    def __exit__(self, *_: object) -> None:
        self._final = self.metrics()
        self._handle = None
        self.report()

    def metrics(self) -> ScopeMetrics:
        """The figures now or, after the `with`, at its end."""
        handle = self._handle
        if handle is None and self._final is not None:
            return self._final
        return _from_c(_read(_if_open(handle)))  # Its strings are good while `handle` is.

    def report(self) -> None:
        """Gives the figures to the sink, as the end of the `with` does."""
        if self._sink is not None:
            self._sink(self.metrics())

    def reset_peak(self) -> None:
        """Sets this scope's peaks to its current figures."""
        _reset_peak(_if_open(self._handle))


def _if_open(handle: Handle | None) -> Handle:
    if handle is None:
        raise Error("the scope is not open: use it in a `with` statement")
    return handle


class Prometheus:
    """A sink that keeps the latest figures of each label."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], ScopeMetrics] = {}

    def __call__(self, metrics: ScopeMetrics) -> None:
        self._latest[metrics.pool, metrics.label] = metrics

    def text(self) -> str:
        """The figures in Prometheus's text format."""
        handle = _new_prometheus()
        try:
            for metrics in list(self._latest.values()):
                _prometheus_sink(_to_c(metrics), handle)
            return _prometheus_text(handle)
        finally:
            _destroy_prometheus(handle)
