#include <stdio.h>
#include <stowage.h>
#include <string.h>

int main(void) {
  stowage_storage* storage;
  stowage_handle handle;
  stowage_resource resource;
  if (stowage_system_storage_create(256, &storage) != STOWAGE_OK ||
      stowage_alloc(storage, 1 << 20, &handle) != STOWAGE_OK ||
      stowage_get(storage, handle, &resource) != STOWAGE_OK) {
    fprintf(stderr, "%s\n", stowage_last_error().message);
    return 1;
  }
  unsigned char* bytes = (unsigned char*)(uintptr_t)resource.pointer;
  memset(bytes, 7, resource.size);
  const int filled = bytes[(1 << 20) - 1] == 7;
  stowage_storage_destroy(storage);
  return filled ? 0 : 1;
}
