// The parts of stowage._native: what ctypes cannot do, or cannot do fast
// enough. Each adds its names to the module, and returns 0 or -1 as Python's
// own functions do. stowage/_native.pyi describes them.

#ifndef STOWAGE_INTEGRATIONS_PYTHON_MODULE_H_
#define STOWAGE_INTEGRATIONS_PYTHON_MODULE_H_

#include "stowage/integrations/python/reference.h"

namespace stowage::python {

int AddErrors(PyObject* module);
int PrepareDtypes();
int AddShareType(PyObject* module);
int AddBufferCalls(PyObject* module);
int AddCapsules(PyObject* module);
int AddCupyAllocator(PyObject* module);
int AddCupyPinnedAllocator(PyObject* module);

}  // namespace stowage::python

#endif  // STOWAGE_INTEGRATIONS_PYTHON_MODULE_H_
