"""How elements lie in a buffer's bytes."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable
from typing import SupportsIndex

from ._errors import InvalidArgumentError

Shape = SupportsIndex | Iterable[SupportsIndex]

# A DLDataType: code, bits and lanes.
ElementType = tuple[int, int, int]

_FLOAT8 = ["e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
_TYPES: dict[str, ElementType] = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (32, 64, 128)},
    "bool": (6, 8, 1),
    **{f"float8_{name}": (code, 8, 1) for code, name in enumerate(_FLOAT8, 7)},
    "float4_e2m1fn_x2": (17, 4, 2),
}
_NAMES = {element: name for name, element in _TYPES.items()}


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclasses.dataclass(frozen=True)
class Layout:
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.

    @staticmethod
    def dense(shape: Shape, dtype: object) -> "Layout":
        """From what a user wrote."""
        # numpy.float32 is a class; numpy.dtype and torch.dtype print their names.
        name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").lower()
        if name not in _TYPES:
            raise InvalidArgumentError(f"the dtype {dtype!r} is none of {', '.join(_TYPES)}")
        return _dense(_sizes(shape), name)

    @staticmethod
    def from_dlpack(
        element: ElementType, shape: tuple[int, ...], strides: tuple[int, ...] | None
    ) -> "Layout":
        if element not in _NAMES:
            raise BufferError(f"the DLPack type with (code, bits, lanes) {element} is unknown")
        return Layout(_NAMES[element], shape, _row_major(shape) if strides is None else strides)

    @property
    def element(self) -> ElementType:
        return _TYPES[self.dtype]

    @property
    def item_size(self) -> int:
        _, bits, lanes = self.element
        return bits * lanes // 8

    @functools.cached_property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_size

    @functools.cached_property
    def contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, _row_major(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or step == dense for size, step, dense in axes)


def _sizes(shape: Shape) -> tuple[int, ...]:
    if not isinstance(shape, tuple):
        try:
            return (operator.index(shape),)  # type: ignore[arg-type]
        except TypeError:
            if not isinstance(shape, Iterable):
                raise
    return tuple(map(operator.index, shape))


@functools.lru_cache(maxsize=1024)
def _dense(sizes: tuple[int, ...], dtype: str) -> Layout:
    if any(size < 0 for size in sizes):
        raise InvalidArgumentError(f"the shape {sizes} has a negative size")
    if math.prod(filter(None, sizes)) >= 2**63:
        raise InvalidArgumentError(f"the shape {sizes} is out of range")
    return Layout(dtype, sizes, _row_major(sizes))
