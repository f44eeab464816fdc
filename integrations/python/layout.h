// How elements lie in a buffer's bytes.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_LAYOUT_H_
#define STOWAGE_INTEGRATIONS_PYTHON_LAYOUT_H_

#include <cstdint>
#include <optional>

#include "dlpack/dlpack.h"
#include "stowage/integrations/python/dtype.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// Needs the GIL throughout. A result that is empty means an exception is set.
struct Layout {
  // Row-major, from what a user wrote.
  static std::optional<Layout> Dense(PyObject* shape, PyObject* dtype);
  // Of a tensor that stowage_buffer_adopt accepts.
  static std::optional<Layout> Of(const DLTensor& tensor);
  static std::optional<Layout> OfBytes(int64_t size);

  Layout Clone() const;
  // A tuple, in elements.
  Reference Strides() const;
  int rank() const { return static_cast<int>(PyTuple_Size(shape.get())); }
  // Each array has room for `rank()` numbers.
  void Write(int64_t* sizes, int64_t* steps) const;

  const Dtype* dtype;
  // Tuples of ints. Null strides are row-major.
  Reference shape;
  Reference strides;
  uint64_t nbytes = 0;
  bool contiguous = true;
  // Of the first element, in bytes: not 0 if a stride is negative.
  uint64_t offset = 0;
};

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_LAYOUT_H_
