#include "stowage/integrations/python/module.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                   .m_name = "stowage._native",
                                   .m_size = -1};
  namespace python = stowage::python;
  python::Reference module(PyModule_Create(&definition));
  if (module == nullptr || python::AddErrors(module.get()) != 0 ||
      python::PrepareDtypes() != 0 || python::AddShareType(module.get()) != 0 ||
      python::AddBufferCalls(module.get()) != 0 ||
      python::AddCapsules(module.get()) != 0 ||
      python::AddCupyAllocator(module.get()) != 0 ||
      python::AddCupyPinnedAllocator(module.get()) != 0) {
    return nullptr;
  }
  return module.release();
}
