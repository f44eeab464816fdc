#include "stowage/integrations/python/layout.h"

#include <utility>
#include <vector>

#include "stowage/integrations/python/errors.h"

namespace stowage::python {
namespace {

// `item(i)` gives a new reference, or null.
template <typename Item>
Reference MakeTuple(Py_ssize_t count, Item item) {
  Reference tuple(PyTuple_New(count));
  for (Py_ssize_t i = 0; tuple != nullptr && i < count; ++i) {
    PyObject* const value = item(i);
    if (value == nullptr) return nullptr;
    PyTuple_SetItem(tuple.get(), i, value);
  }
  return tuple;
}

Reference TupleOf(const int64_t* numbers, int count) {
  return MakeTuple(
      count, [&](Py_ssize_t i) { return PyLong_FromLongLong(numbers[i]); });
}

// From an integer or an iterable of them. An array has the methods of both.
Reference SizesOf(PyObject* shape) {
  const bool iterable = PyType_GetSlot(Py_TYPE(shape), Py_tp_iter) != nullptr;
  if (!iterable || PyIndex_Check(shape) != 0) {
    const Reference size(PyNumber_Index(shape));
    if (size != nullptr) return Reference(PyTuple_Pack(1, size.get()));
    if (!iterable || !Forgive(PyExc_TypeError)) return nullptr;
  }
  const Reference items(PySequence_Tuple(shape));
  if (items == nullptr) return nullptr;
  return MakeTuple(PyTuple_Size(items.get()), [&](Py_ssize_t i) {
    return PyNumber_Index(PyTuple_GetItem(items.get(), i));
  });
}

// Checks the sizes, and counts the bytes.
std::optional<Layout> RowMajor(Reference shape, const Dtype& dtype) {
  if (shape == nullptr) return std::nullopt;
  Layout layout{.dtype = &dtype, .shape = std::move(shape)};
  // Of the sizes apart from 0, so that every stride fits too.
  int64_t product = 1;
  bool empty = false;
  bool too_large = false;
  for (int axis = layout.rank(); axis-- > 0;) {
    int overflow = 0;
    const int64_t size = PyLong_AsLongLongAndOverflow(
        PyTuple_GetItem(layout.shape.get(), axis), &overflow);
    if (size < 0 && overflow <= 0) {
      RaiseInvalid("the shape %R has a negative size", layout.shape.get());
      return std::nullopt;
    }
    empty |= size == 0;
    too_large |= overflow > 0 ||
                 (size > 0 && __builtin_mul_overflow(product, size, &product));
  }
  if (too_large || __builtin_mul_overflow(empty ? 0 : product,
                                          dtype.item_size(), &layout.nbytes)) {
    RaiseInvalid("the shape %R is out of range", layout.shape.get());
    return std::nullopt;
  }
  return layout;
}

}  // namespace

std::optional<Layout> Layout::Dense(PyObject* shape, PyObject* dtype) {
  const Dtype* const found = FindDtype(dtype);
  return found != nullptr ? RowMajor(SizesOf(shape), *found) : std::nullopt;
}

std::optional<Layout> Layout::Of(const DLTensor& tensor) {
  const Dtype* const dtype = FindDtype(tensor.dtype);
  if (dtype == nullptr) return std::nullopt;
  auto layout = RowMajor(TupleOf(tensor.shape, tensor.ndim), *dtype);
  // Old producers leave row-major strides out.
  if (!layout || tensor.strides == nullptr) return layout;
  layout->strides = TupleOf(tensor.strides, tensor.ndim);
  if (layout->strides == nullptr) return std::nullopt;
  int64_t dense = 1;
  for (int axis = tensor.ndim; layout->nbytes > 0 && axis-- > 0;) {
    const int64_t size = tensor.shape[axis];
    layout->contiguous &= size == 1 || tensor.strides[axis] == dense;
    dense *= size;
  }
  return layout;
}

std::optional<Layout> Layout::OfBytes(int64_t size) {
  return Of({.device = {kDLCPU},
             .ndim = 1,
             .dtype = {kDLUInt, 8, 1},
             .shape = &size});
}

Layout Layout::Clone() const {
  return {.dtype = dtype,
          .shape = Reference(Py_NewRef(shape.get())),
          .strides = Reference(Py_XNewRef(strides.get())),
          .nbytes = nbytes,
          .contiguous = contiguous,
          .offset = offset};
}

Reference Layout::Strides() const {
  std::vector<int64_t> sizes(rank());
  std::vector<int64_t> steps(rank());
  Write(sizes.data(), steps.data());
  return TupleOf(steps.data(), rank());
}

void Layout::Write(int64_t* sizes, int64_t* steps) const {
  int64_t dense = 1;
  for (int axis = rank(); axis-- > 0;) {
    sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape.get(), axis));
    steps[axis] = strides != nullptr
                      ? PyLong_AsLongLong(PyTuple_GetItem(strides.get(), axis))
                      : dense;
    dense *= sizes[axis];
  }
}

}  // namespace stowage::python
