// DLPack capsules, in both directions and both forms.

#include <cstdint>
#include <new>
#include <type_traits>

#include "dlpack/dlpack.h"
#include "stowage/integrations/c/stowage.h"
#include "stowage/integrations/python/binding.h"
#include "stowage/integrations/python/module.h"
#include "stowage/integrations/python/share.h"

// The one way to a memoryview's address in the stable ABI of 3.10. Newer
// headers deprecate or omit it, but that ABI keeps it.
extern "C" int AddressOfMemory(PyObject* memory, const void** address,
                               Py_ssize_t* size) asm("PyObject_AsReadBuffer");

namespace stowage::python {
namespace {

struct Legacy {
  using Managed = DLManagedTensor;
  static constexpr char kName[] = "dltensor";
  static constexpr char kUsedName[] = "used_dltensor";
  static constexpr auto kAdopt = stowage_buffer_adopt_legacy;
};

struct Versioned {
  using Managed = DLManagedTensorVersioned;
  static constexpr char kName[] = "dltensor_versioned";
  static constexpr char kUsedName[] = "used_dltensor_versioned";
  static constexpr auto kAdopt = stowage_buffer_adopt;
};

// One block of Python's memory holds this, the shape and the strides.
template <typename Form>
struct Export {
  typename Form::Managed managed;
  PyObject* owner;
};

// The consumer calls this on any thread, perhaps after Python has ended.
template <typename Form>
void Delete(typename Form::Managed* managed) {
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE state = TakeGil(PyGILState_Ensure);
  auto* const exported = static_cast<Export<Form>*>(managed->manager_ctx);
  Py_DECREF(exported->owner);
  PyMem_Free(exported);
  PyGILState_Release(state);
}

// A consumer renames the capsule when it takes the tensor over.
template <typename Form>
void DeleteIfUnused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Form::kName) == 0) return;
  Delete<Form>(static_cast<typename Form::Managed*>(
      PyCapsule_GetPointer(capsule, Form::kName)));
}

// It keeps `owner` alive until its deleter runs.
template <typename Form>
Reference MakeCapsule(PyObject* owner, uint64_t address, DLDevice device,
                      const Layout& layout, uint64_t flags) {
  const int rank = layout.rank();
  void* const block =
      PyMem_Malloc(sizeof(Export<Form>) + 2 * sizeof(int64_t) * rank);
  if (block == nullptr) return Reference(PyErr_NoMemory());
  auto* const exported = new (block) Export<Form>;
  exported->owner = Py_NewRef(owner);
  auto* const numbers = reinterpret_cast<int64_t*>(exported + 1);
  layout.Write(numbers, numbers + rank);
  auto& managed = exported->managed;
  managed.dl_tensor = {
      // DLPack asks for null if there are no elements.
      .data = layout.nbytes > 0 ? reinterpret_cast<void*>(address) : nullptr,
      .device = device,
      .ndim = rank,
      .dtype = layout.dtype->element,
      .shape = numbers,
      .strides = numbers + rank};
  managed.manager_ctx = exported;
  managed.deleter = Delete<Form>;
  if constexpr (std::is_same_v<Form, Versioned>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = flags;
  }
  Reference capsule(PyCapsule_New(&managed, Form::kName, DeleteIfUnused<Form>));
  if (capsule == nullptr) Delete<Form>(&managed);
  return capsule;
}

Reference CapsuleOf(Share* share, int device_type, int device, bool versioned,
                    uint64_t flags) {
  const auto make = versioned ? MakeCapsule<Versioned> : MakeCapsule<Legacy>;
  return make(&share->base, share->address(),
              {static_cast<DLDeviceType>(device_type), device}, share->layout,
              flags);
}

// Holds the GIL until the capsule is renamed, so that it is never taken twice.
template <typename Form>
Reference Adopt(ShareClass subclass, PyObject* capsule) {
  auto* const managed = static_cast<typename Form::Managed*>(
      PyCapsule_GetPointer(capsule, Form::kName));
  stowage_buffer* buffer = nullptr;
  if (Form::kAdopt(managed, &buffer) != STOWAGE_OK) {
    PyErr_SetString(PyExc_BufferError, stowage_last_error().message);
    return nullptr;
  }
  PyCapsule_SetName(capsule, Form::kUsedName);
  const DLTensor& tensor = managed->dl_tensor;
  Reference result = MakeShare(subclass, buffer, Layout::Of(tensor));
  if (result == nullptr) return nullptr;
  Share& share = AsShare(result.get());
  share.layout.offset = reinterpret_cast<uintptr_t>(tensor.data) +
                        tensor.byte_offset - share.region.address;
  return result;
}

Reference AdoptCapsule(ShareClass subclass, PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Versioned::kName) != 0) {
    return Adopt<Versioned>(subclass, capsule);
  }
  if (PyCapsule_IsValid(capsule, Legacy::kName) != 0) {
    return Adopt<Legacy>(subclass, capsule);
  }
  PyErr_Format(PyExc_TypeError,
               "expected an object with __dlpack__, or a DLPack capsule that "
               "has not been used; got %.100R",
               capsule);
  return nullptr;
}

Reference AdoptMemory(ShareClass subclass, PyObject* memory, uint64_t flags) {
  const void* address = nullptr;
  Py_ssize_t size = 0;
  if (AddressOfMemory(memory, &address, &size) != 0) return nullptr;
  const auto layout = Layout::OfBytes(size);
  if (!layout) return nullptr;
  const Reference capsule =
      MakeCapsule<Versioned>(memory, reinterpret_cast<uintptr_t>(address),
                             {kDLCPU, 0}, *layout, flags);
  return capsule ? Adopt<Versioned>(subclass, capsule.get()) : nullptr;
}

}  // namespace

int AddCapsules(PyObject* module) {
  static PyMethodDef functions[] = {Bind<CapsuleOf>("capsule"),
                                    Bind<AdoptCapsule>("adopt_capsule"),
                                    Bind<AdoptMemory>("adopt_memory"),
                                    {}};
  return PyModule_AddFunctions(module, functions);
}

}  // namespace stowage::python
