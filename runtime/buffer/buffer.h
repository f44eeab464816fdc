#ifndef STOWAGE_RUNTIME_BUFFER_BUFFER_H_
#define STOWAGE_RUNTIME_BUFFER_BUFFER_H_

#include <cstdint>
#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "stowage/runtime/buffer/region.h"
#include "stowage/runtime/buffer/unique_buffer.h"
#include "stowage/runtime/error.h"

namespace stowage {

// A buffer's standing with something else, such as a network card, which the
// destructor ends. It must not hold the buffer: that would never be freed.
class Registration {
 public:
  virtual ~Registration() = default;
};

// A share in bytes of any kind and any owner. Copies and slices are cheap, and
// the last of them releases the registrations, newest first, and then the
// owner. Thread-safe, as a shared_ptr is.
class Buffer {
 public:
  // Empty system memory.
  Buffer() = default;
  Buffer(UniqueBuffer&& unique);  // NOLINT(google-explicit-constructor)

  // Takes over `owner`, whose destructor gives up `region`.
  template <typename Owner>
  static Buffer Own(Region region, Owner owner, BufferTraits traits = {}) {
    return {region, std::make_shared<Owner>(std::move(owner)), typeid(Owner),
            traits, nullptr};
  }

  // Memory that somebody else owns, and keeps for as long as it is used.
  static Buffer Unowned(const Region& region) { return Own(region, nullptr); }

  const Region& region() const { return region_; }
  uint64_t size() const { return region_.size; }
  StorageKind kind() const { return region_.kind; }
  BufferTraits traits() const;

  // The owner, if it is an `Owner`, such as UniqueBuffer; otherwise null.
  template <typename Owner>
  const Owner* As() const {
    return static_cast<const Owner*>(OwnerIf(typeid(Owner)));
  }

  // A view that keeps the whole alive. Fails as Region::Slice does.
  absl::StatusOr<Buffer> Slice(uint64_t start, uint64_t bytes) const;

  // The bytes as values, good while the buffer lives. Fails with
  // kInvalidArgument unless the CPU can reach them, the address and the size
  // suit T, and T is const or the buffer may be written.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  absl::StatusOr<absl::Span<T>> HostSpan() const {
    STOWAGE_RETURN_IF_ERROR(
        CheckSpan(sizeof(T), alignof(T), !std::is_const_v<T>));
    return absl::Span<T>(region_.as<T>(), size() / sizeof(T));
  }

  absl::Status CheckWritable() const;

  // Registrations belong to the whole that a view was cut from.

  using Registrar =
      absl::FunctionRef<absl::StatusOr<std::unique_ptr<Registration>>(
          const Region& whole)>;
  // Keeps what `make` returns. Fails, with the buffer as it was, if `make`
  // does or the name is taken. `make` may not use this buffer's registrations.
  absl::Status Register(absl::string_view name, Registrar make) const;
  // Null if there is none. Good until it is released. A piece of a BufferArena
  // also has those of the arena's buffer.
  Registration* FindRegistration(absl::string_view name) const;
  // Releases one early. False if there is none.
  bool Deregister(absl::string_view name) const;

 private:
  friend class BufferArena;
  struct Whole;

  // `outer` may be null.
  Buffer(const Region& region, std::shared_ptr<void> owner,
         const std::type_info& type, BufferTraits traits, const Buffer* outer);

  const void* OwnerIf(const std::type_info& type) const;
  absl::Status CheckSpan(uint64_t unit, uint64_t alignment, bool writes) const;

  std::shared_ptr<Whole> whole_;
  Region region_;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_BUFFER_BUFFER_H_
