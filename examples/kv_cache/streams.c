#include "streams.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stddef.h>

/* Calls cu<name>, and is true if that succeeds. */
#define CALL(name, version, ...)                                    \
  (find("cu" #name, &function, version, 0, NULL) == CUDA_SUCCESS && \
   function != NULL &&                                              \
   ((PFN_cu##name##_v##version)function)(__VA_ARGS__) == CUDA_SUCCESS)

CUstream create_stream(void) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == NULL) return NULL;
  const PFN_cuGetProcAddress_v12000 find = dlsym(driver, "cuGetProcAddress_v2");
  void* function = NULL;
  CUcontext context = NULL;
  CUstream stream = NULL;
  const int made = find != NULL && CALL(Init, 2000, 0) &&
                   CALL(DevicePrimaryCtxRetain, 7000, &context, 0) &&
                   CALL(CtxPushCurrent, 4000, context) &&
                   CALL(StreamCreate, 2000, &stream, CU_STREAM_NON_BLOCKING);
  return made ? stream : NULL;
}
