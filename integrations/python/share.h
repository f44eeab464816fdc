// The base class of stowage.Buffer.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_SHARE_H_
#define STOWAGE_INTEGRATIONS_PYTHON_SHARE_H_

#include <cstdint>
#include <optional>

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/layout.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// A stowage_buffer and the layout of its elements. It never changes, so the C
// interface may use `buffer` without the GIL while a caller holds the object.
struct Share {
  // Of the first element.
  uint64_t address() const { return region.address + layout.offset; }

  PyObject base;
  stowage_buffer* buffer;
  stowage_region region;
  Layout layout;
};

// The subclass of Share that a function makes.
struct ShareClass {
  PyTypeObject* type;
};

// For binding.h.
bool Read(PyObject* argument, Share*& share);
bool Read(PyObject* argument, ShareClass& subclass);

// Takes `buffer` over, even if it fails, as it does if `layout` is empty.
Reference MakeShare(ShareClass subclass, stowage_buffer* buffer,
                    std::optional<Layout> layout);

inline Share& AsShare(PyObject* share) {
  return *reinterpret_cast<Share*>(share);
}

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_SHARE_H_
