// What a real driver leaves undefined, the fake records.

#ifndef STOWAGE_TESTS_FAKE_DRIVER_VIOLATIONS_H_
#define STOWAGE_TESTS_FAKE_DRIVER_VIOLATIONS_H_

#include <string>
#include <vector>

namespace stowage::fake {

// Thread-safe. Only the first few are kept: one fault tends to cause many.
void RecordViolation(std::string description);

// Returns and forgets the violations so far: a call on a destroyed handle, work
// that touches memory which was unmapped or freed under it, and the like.
std::vector<std::string> TakeViolations();

}  // namespace stowage::fake

#endif  // STOWAGE_TESTS_FAKE_DRIVER_VIOLATIONS_H_
