#include "stowage/examples/jit/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstddef>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace stowage::jit {

// The NVRTC function `name`, from the open `library`.
#define NVRTC(name) reinterpret_cast<decltype(&name)>(dlsym(library, #name))

absl::StatusOr<std::string> CompileToCubin(const std::string& source,
                                           int architecture) {
  // Never closed: loading it takes far longer than a compilation.
  void* const library = dlopen("libnvrtc.so.13", RTLD_NOW);
  if (library == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        "cannot open NVRTC; add its folder to LD_LIBRARY_PATH: ", dlerror()));
  }

  nvrtcProgram program = nullptr;
  nvrtcResult result = NVRTC(nvrtcCreateProgram)(
      &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const absl::Cleanup destroy = [&] { NVRTC(nvrtcDestroyProgram)(&program); };
  const std::string target = absl::StrCat("-arch=sm_", architecture);
  const char* const options[] = {target.c_str()};
  if (result == NVRTC_SUCCESS) {
    result = NVRTC(nvrtcCompileProgram)(program, 1, options);
  }

  size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    NVRTC(nvrtcGetProgramLogSize)(program, &size);
    std::string log(size, '\0');
    NVRTC(nvrtcGetProgramLog)(program, log.data());
    return absl::InternalError(
        absl::StrCat(NVRTC(nvrtcGetErrorString)(result), ": ", log.c_str()));
  }
  NVRTC(nvrtcGetCUBINSize)(program, &size);
  std::string cubin(size, '\0');
  NVRTC(nvrtcGetCUBIN)(program, cubin.data());
  return cubin;
}

}  // namespace stowage::jit
