// The types of a buffer's elements.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_DTYPE_H_
#define STOWAGE_INTEGRATIONS_PYTHON_DTYPE_H_

#include <cstdint>

#include "dlpack/dlpack.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// One for each type, which lives as long as the process.
struct Dtype {
  uint64_t item_size() const { return element.bits * element.lanes / 8; }

  const char* text;
  DLDataType element;
  // `text` as a str.
  PyObject* name;
};

// These raise and return null if there is no such type. `written` is a name, or
// NumPy's or PyTorch's type.
const Dtype* FindDtype(PyObject* written);
const Dtype* FindDtype(DLDataType element);

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_DTYPE_H_
