#include "stowage/integrations/python/share.h"

#include <memory>
#include <utility>

#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

PyTypeObject* share_type;
// Indexed by STOWAGE_KIND_ value.
PyObject* kinds;

// The last share may wait for the device, and may run a producer's deleter.
void Destroy(stowage_buffer* buffer, int kind) {
  const ExceptionSetAside set_aside;
  // System memory has no device to wait for. With the GIL kept, its deleter
  // need not ask for it, which at exit would end a daemon thread in C++ code.
  if (kind == STOWAGE_KIND_SYSTEM) return stowage_buffer_destroy(buffer);
  const WithoutGil unlocked;
  stowage_buffer_destroy(buffer);
}

void Free(PyObject* self) {
  Share& share = AsShare(self);
  Destroy(share.buffer, share.region.kind);
  std::destroy_at(&share.layout);
  PyTypeObject* const type = Py_TYPE(self);
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

PyObject* Kind(const Share& share) {
  return Py_NewRef(PyTuple_GetItem(kinds, share.region.kind));
}

PyObject* Gpu(const Share& s) { return PyLong_FromLong(s.region.device); }

PyObject* Device(const Share& share) {
  const int kind = share.region.kind;
  return kind == STOWAGE_KIND_DEVICE || kind == STOWAGE_KIND_PINNED
             ? Gpu(share)
             : Py_NewRef(Py_None);
}

PyObject* Address(const Share& s) { return PyLong_FromSize_t(s.address()); }
PyObject* DtypeName(const Share& s) { return Py_NewRef(s.layout.dtype->name); }
PyObject* Shape(const Share& s) { return Py_NewRef(s.layout.shape.get()); }
PyObject* Strides(const Share& s) { return s.layout.Strides().release(); }
PyObject* Nbytes(const Share& s) { return PyLong_FromSize_t(s.layout.nbytes); }
PyObject* ReadOnly(const Share& s) {
  return PyBool_FromLong(s.region.read_only);
}
PyObject* Dense(const Share& s) { return PyBool_FromLong(s.layout.contiguous); }
PyObject* Span(const Share& s) { return PyLong_FromSize_t(s.region.size); }
PyObject* Handle(const Share& s) { return PyLong_FromVoidPtr(s.buffer); }

template <auto kGet>
PyGetSetDef Property(const char* name, const char* doc = nullptr) {
  return {name, [](PyObject* self, void*) { return kGet(AsShare(self)); },
          nullptr, doc};
}

bool Expect(bool is_right, PyObject* argument) {
  if (!is_right) {
    PyErr_Format(PyExc_TypeError, "expected a Buffer; got %.100R", argument);
  }
  return is_right;
}

}  // namespace

bool Read(PyObject* argument, Share*& share) {
  share = &AsShare(argument);
  return Expect(PyObject_TypeCheck(argument, share_type), argument);
}

bool Read(PyObject* argument, ShareClass& subclass) {
  subclass.type = reinterpret_cast<PyTypeObject*>(argument);
  return Expect(
      PyType_Check(argument) && PyType_IsSubtype(subclass.type, share_type),
      argument);
}

Reference MakeShare(ShareClass subclass, stowage_buffer* buffer,
                    std::optional<Layout> layout) {
  stowage_region region = {};
  stowage_buffer_region(buffer, &region);
  Reference result(layout ? PyType_GenericAlloc(subclass.type, 0) : nullptr);
  if (!layout || result == nullptr) {
    Destroy(buffer, region.kind);
    return nullptr;
  }
  Share& share = AsShare(result.get());
  share.buffer = buffer;
  share.region = region;
  std::construct_at(&share.layout, *std::move(layout));
  return result;
}

int AddShareType(PyObject* module) {
  static PyGetSetDef properties[] = {
      Property<Kind>("kind"),
      Property<Device>("device", "The GPU of device and pinned memory."),
      Property<Address>("address",
                        "Of the first element; on disk, its offset in the "
                        "file. See also `lend`."),
      Property<DtypeName>("dtype"),
      Property<Shape>("shape"),
      Property<Strides>("strides", "In elements."),
      Property<Nbytes>("nbytes"),
      Property<ReadOnly>("read_only"),
      Property<Dense>("_is_contiguous"),
      Property<Gpu>("_gpu"),
      Property<Span>("_span"),
      Property<Handle>("_c_buffer"),
      {}};
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(Free)},
                         {Py_tp_getset, properties},
                         {}};
  PyType_Spec spec = {.name = "stowage._native.Share",
                      .basicsize = sizeof(Share),
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE |
                               Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = slots};
  kinds = Py_BuildValue("ssss", "system", "pinned", "device", "disk");
  if (kinds == nullptr) return -1;
  share_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return share_type == nullptr ? -1 : PyModule_AddType(module, share_type);
}

}  // namespace stowage::python
