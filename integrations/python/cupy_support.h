// What the device and the pinned allocator of stowage.cupy share.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_CUPY_SUPPORT_H_
#define STOWAGE_INTEGRATIONS_PYTHON_CUPY_SUPPORT_H_

#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/reference.h"

namespace stowage::python {

// One GPU leaves no doubt, which saves a call into CuPy and the CUDA runtime.
inline Reference CurrentDevice(PyObject* get_device) {
  static const bool one_gpu = [] {
    int count = 0;
    return stowage_device_count(&count) == STOWAGE_OK && count == 1;
  }();
  return Reference(one_gpu ? PyLong_FromLong(0)
                           : PyObject_CallNoArgs(get_device));
}

// Calls `attempt` without the GIL until it returns true. After each failure,
// on_failure(size, device, failures) returns to ask for another, or raises.
template <typename Attempt>
bool Persist(Attempt attempt, PyObject* on_failure, PyObject* size,
             PyObject* device) {
  for (int failures = 1;; ++failures) {
    {
      const WithoutGil unlocked;
      if (attempt()) return true;
    }
    const Reference retry(
        PyObject_CallFunction(on_failure, "OOi", size, device, failures));
    if (retry == nullptr) return false;
  }
}

// `members` may be null.
inline PyTypeObject* MakeType(const char* name, int size, destructor destroy,
                              PyMemberDef* members) {
  PyType_Slot slots[3] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy)}};
  if (members != nullptr) slots[1] = {Py_tp_members, members};
  PyType_Spec spec = {
      .name = name,
      .basicsize = size,
      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
      .slots = slots};
  return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_CUPY_SUPPORT_H_
