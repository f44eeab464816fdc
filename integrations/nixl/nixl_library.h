// NIXL's C interface as a table of function pointers. Its wheel has no headers.

#ifndef STOWAGE_INTEGRATIONS_NIXL_NIXL_LIBRARY_H_
#define STOWAGE_INTEGRATIONS_NIXL_NIXL_LIBRARY_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// X(name without "nixl_capi_", parameters). Each returns a status. Handles are
// void*, and enumerations are int.
#define STOWAGE_NIXL_SYMBOLS(X)                                            \
  X(create_configured_agent, const char*, const AgentConfig*, void**)      \
  X(destroy_agent, void*)                                                  \
  X(get_plugin_params, void*, const char*, void**, void**)                 \
  X(destroy_mem_list, void*)                                               \
  X(destroy_params, void*)                                                 \
  X(create_backend, void*, const char*, void*, void**)                     \
  X(destroy_backend, void*)                                                \
  X(get_local_md, void*, void**, size_t*)                                  \
  X(load_remote_md, void*, const void*, size_t, char**)                    \
  X(invalidate_remote_md, void*, const char*)                              \
  X(create_reg_dlist, int, void**)                                         \
  X(reg_dlist_add_desc, void*, uintptr_t, size_t, uint64_t, const void*,   \
    size_t)                                                                \
  X(destroy_reg_dlist, void*)                                              \
  X(register_mem, void*, void*, void*)                                     \
  X(deregister_mem, void*, void*, void*)                                   \
  X(create_xfer_dlist, int, void**)                                        \
  X(xfer_dlist_add_desc, void*, uintptr_t, size_t, uint64_t)               \
  X(destroy_xfer_dlist, void*)                                             \
  X(create_xfer_req, void*, int, void*, void*, const char*, void**, void*) \
  X(post_xfer_req, void*, void*, void*)                                    \
  X(get_xfer_status, void*, void*)                                         \
  X(release_xfer_req, void*, void*)                                        \
  X(destroy_xfer_req, void*)

namespace stowage {

struct NixlLibrary {
  struct AgentConfig {
    bool has_progress_thread;
    bool has_listener;
    int listen_port;
    int thread_sync;
    unsigned int workers;
    uint64_t progress_delay_us;
    uint64_t listener_delay_us;
    bool captures_telemetry;
  };

  static constexpr int kDone = 0;
  static constexpr int kInProgress = 1;
  static constexpr int kStrictThreadSync = 1;
  static constexpr int kRead = 0;
  static constexpr int kWrite = 1;

  // Opens the library for good. Fails with kUnavailable.
  static absl::StatusOr<NixlLibrary> Open(const std::string& path);

#define STOWAGE_NIXL_MEMBER(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  STOWAGE_NIXL_SYMBOLS(STOWAGE_NIXL_MEMBER)
#undef STOWAGE_NIXL_MEMBER
};

// OK unless `result` is an error, whose code it then keeps.
absl::Status NixlStatus(int result, absl::string_view doing);

}  // namespace stowage

#endif  // STOWAGE_INTEGRATIONS_NIXL_NIXL_LIBRARY_H_
