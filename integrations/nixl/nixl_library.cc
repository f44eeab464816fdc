#include "stowage/integrations/nixl/nixl_library.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "stowage/runtime/error.h"

namespace stowage {
namespace {

absl::Status LoadError() {
  return MakeError(
      ErrorKind::kUnavailable,
      absl::StrCat("cannot load NIXL, which the nixl-cu13 wheel provides: ",
                   dlerror()));  // NOLINT(concurrency-mt-unsafe): per thread.
}

}  // namespace

absl::StatusOr<NixlLibrary> NixlLibrary::Open(const std::string& path) {
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return LoadError();
  NixlLibrary library;
#define STOWAGE_NIXL_RESOLVE(name, ...)                    \
  library.name = reinterpret_cast<decltype(library.name)>( \
      dlsym(handle, "nixl_capi_" #name));                  \
  if (library.name == nullptr) return LoadError();
  STOWAGE_NIXL_SYMBOLS(STOWAGE_NIXL_RESOLVE)
#undef STOWAGE_NIXL_RESOLVE
  return library;
}

absl::Status NixlStatus(int result, absl::string_view doing) {
  if (result >= 0) return absl::OkStatus();
  return MakeError(ErrorKind::kSystem,
                   absl::StrCat("NIXL failed with code ", result, " while ",
                                doing, "; its log on standard error says more"),
                   NativeCode{NativeCode::Domain::kNixl, result});
}

}  // namespace stowage
