#include "stowage/integrations/python/dtype.h"

#include <cstring>
#include <string>

#include "stowage/integrations/python/errors.h"
#include "stowage/integrations/python/module.h"

namespace stowage::python {
namespace {

Dtype dtypes[] = {
    {"int8", {kDLInt, 8, 1}},
    {"int16", {kDLInt, 16, 1}},
    {"int32", {kDLInt, 32, 1}},
    {"int64", {kDLInt, 64, 1}},
    {"uint8", {kDLUInt, 8, 1}},
    {"uint16", {kDLUInt, 16, 1}},
    {"uint32", {kDLUInt, 32, 1}},
    {"uint64", {kDLUInt, 64, 1}},
    {"float16", {kDLFloat, 16, 1}},
    {"float32", {kDLFloat, 32, 1}},
    {"float64", {kDLFloat, 64, 1}},
    {"bfloat16", {kDLBfloat, 16, 1}},
    {"complex32", {kDLComplex, 32, 1}},
    {"complex64", {kDLComplex, 64, 1}},
    {"complex128", {kDLComplex, 128, 1}},
    {"bool", {kDLBool, 8, 1}},
    {"float8_e3m4", {kDLFloat8_e3m4, 8, 1}},
    {"float8_e4m3", {kDLFloat8_e4m3, 8, 1}},
    {"float8_e4m3b11fnuz", {kDLFloat8_e4m3b11fnuz, 8, 1}},
    {"float8_e4m3fn", {kDLFloat8_e4m3fn, 8, 1}},
    {"float8_e4m3fnuz", {kDLFloat8_e4m3fnuz, 8, 1}},
    {"float8_e5m2", {kDLFloat8_e5m2, 8, 1}},
    {"float8_e5m2fnuz", {kDLFloat8_e5m2fnuz, 8, 1}},
    {"float8_e8m0fnu", {kDLFloat8_e8m0fnu, 8, 1}},
    {"float4_e2m1fn_x2", {kDLFloat4_e2m1fn, 4, 2}},
};

// From what users have written to positions in `dtypes`, since printing a
// numpy.dtype takes longer than an allocation.
PyObject* remembered;
constexpr Py_ssize_t kMostRemembered = 256;

// numpy.float32 is a class; numpy.dtype and torch.dtype print their names. A
// str counts by its value, as it does in `remembered`, whatever it prints.
Reference Spelling(PyObject* written) {
  if (PyUnicode_Check(written)) return Reference(PyUnicode_FromObject(written));
  const Reference name(PyObject_GetAttrString(written, "__name__"));
  if (name == nullptr && !Forgive(PyExc_AttributeError)) return nullptr;
  return Reference(PyObject_Str(name != nullptr ? name.get() : written));
}

Reference NameOf(PyObject* written) {
  Reference name = Spelling(written);
  if (name == nullptr) return nullptr;
  name.reset(PyObject_CallMethod(name.get(), "removeprefix", "s", "torch."));
  if (name == nullptr) return nullptr;
  return Reference(PyObject_CallMethod(name.get(), "lower", nullptr));
}

const Dtype* FindByName(PyObject* written) {
  const Reference name = NameOf(written);
  if (name == nullptr) return nullptr;
  std::string known;
  for (const Dtype& dtype : dtypes) {
    if (PyUnicode_Compare(name.get(), dtype.name) == 0) return &dtype;
    known.append(known.empty() ? "" : ", ").append(dtype.text);
  }
  return RaiseInvalid("the dtype %R is none of %s", written, known.c_str());
}

}  // namespace

const Dtype* FindDtype(PyObject* written) {
  if (PyObject* const position = PyDict_GetItemWithError(remembered, written)) {
    return &dtypes[PyLong_AsLong(position)];
  }
  if (PyErr_Occurred() != nullptr) {
    // What has no hash is looked up by name each time.
    return Forgive(PyExc_TypeError) ? FindByName(written) : nullptr;
  }
  const Dtype* const dtype = FindByName(written);
  if (dtype == nullptr) return nullptr;
  if (PyDict_Size(remembered) >= kMostRemembered) PyDict_Clear(remembered);
  const Reference position(PyLong_FromSsize_t(dtype - dtypes));
  if (position == nullptr) return nullptr;
  return PyDict_SetItem(remembered, written, position.get()) == 0 ? dtype
                                                                  : nullptr;
}

const Dtype* FindDtype(DLDataType element) {
  for (const Dtype& dtype : dtypes) {
    if (std::memcmp(&dtype.element, &element, sizeof(element)) == 0) {
      return &dtype;
    }
  }
  PyErr_Format(
      PyExc_BufferError,
      "the DLPack type with (code, bits, lanes) (%d, %d, %d) is unknown",
      element.code, element.bits, element.lanes);
  return nullptr;
}

int PrepareDtypes() {
  for (Dtype& dtype : dtypes) {
    dtype.name = PyUnicode_InternFromString(dtype.text);
    if (dtype.name == nullptr) return -1;
  }
  remembered = PyDict_New();
  return remembered == nullptr ? -1 : 0;
}

}  // namespace stowage::python
