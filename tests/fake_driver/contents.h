// The bytes of fake device memory.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_CONTENTS_H_
#define STOWAGE_TESTS_FAKE_DRIVER_CONTENTS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/functional/function_ref.h"

namespace stowage::fake {

// A recipe for a sequence of bytes.
class Bytes {
 public:
  static Bytes Pattern(uint64_t position);
  static Bytes Repeating(uint32_t word);
  static Bytes CopyOf(const void* data, uint64_t size);

  // The same sequence without its first `count` bytes.
  Bytes Skip(uint64_t count) const;

  void CopyTo(void* destination, uint64_t size) const;

  // How many of the first `size` bytes differ. Free for equal recipes.
  uint64_t CountDifferent(const Bytes& other, uint64_t size) const;

  bool IsZeros() const { return kind_ == Kind::kRepeating && word_ == 0; }

  bool operator==(const Bytes&) const = default;

 private:
  enum class Kind : uint8_t { kPattern, kRepeating, kLiteral };

  explicit Bytes(Kind kind) : kind_(kind) {}
  uint8_t At(uint64_t index) const;

  Kind kind_;
  uint32_t word_ = 0;
  uint64_t position_ = 0;
  std::shared_ptr<const std::vector<uint8_t>> literal_;
};

// Called for consecutive runs; `offset` counts from the start of the request.
using RunVisitor =
    absl::FunctionRef<void(uint64_t offset, uint64_t size, const Bytes& bytes)>;

// Every byte of one allocation, kept as runs, so that filling or checking a
// gibibyte costs as little as one byte does. It starts out as garbage.
class Contents {
 public:
  Contents();
  ~Contents();
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  // From now on the bytes are those of the file, which other processes may have
  // too. Takes over the descriptor.
  void UseFile(int file) { file_ = file; }
  // The same for a file of zeros, which first gets the `size` bytes so far.
  void MoveToFile(int file, uint64_t size);
  // -1 if there is none.
  int file() const { return file_; }

  void Write(uint64_t offset, uint64_t size, const Bytes& bytes);
  void Read(uint64_t offset, uint64_t size, RunVisitor visit) const;

 private:
  // By first offset; a run ends where the next begins. Offset 0 is always here.
  absl::btree_map<uint64_t, Bytes> runs_;
  int file_ = -1;
};

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_CONTENTS_H_
