#include "stowage/integrations/python/module.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT,
                                   .m_name = "stowage._native",
                                   .m_size = -1};
  stowage::python::Reference module(PyModule_Create(&definition));
  if (module == nullptr || stowage::python::AddCapsules(module.get()) != 0 ||
      stowage::python::AddCupyAllocator(module.get()) != 0 ||
      stowage::python::AddCupyPinnedAllocator(module.get()) != 0) {
    return nullptr;
  }
  return module.release();
}
