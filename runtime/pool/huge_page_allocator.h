#ifndef STOWAGE_RUNTIME_POOL_HUGE_PAGE_ALLOCATOR_H_
#define STOWAGE_RUNTIME_POOL_HUGE_PAGE_ALLOCATOR_H_

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>

namespace stowage {

// For tables that are read at random: on small pages, a large one costs a TLB
// miss on top of each cache miss.
template <typename T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <typename U>
  HugePageAllocator(const HugePageAllocator<U>&) {}  // NOLINT: as std's is.

  T* allocate(size_t count) {
    const size_t bytes = count * sizeof(T);
    if (bytes < kHugePage) return std::allocator<T>().allocate(count);
    void* table = ::operator new(bytes, std::align_val_t{kHugePage});
    madvise(table, bytes, MADV_HUGEPAGE);
    return static_cast<T*>(table);
  }

  void deallocate(T* table, size_t count) {
    if (count * sizeof(T) < kHugePage) {
      std::allocator<T>().deallocate(table, count);
    } else {
      ::operator delete(table, std::align_val_t{kHugePage});
    }
  }

  friend bool operator==(HugePageAllocator, HugePageAllocator) { return true; }

 private:
  static constexpr size_t kHugePage = size_t{2} << 20;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_HUGE_PAGE_ALLOCATOR_H_
