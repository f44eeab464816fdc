#ifndef STOWAGE_RUNTIME_POOL_PAGE_POOL_H_
#define STOWAGE_RUNTIME_POOL_PAGE_POOL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stowage/runtime/pool/alias_table.h"
#include "stowage/runtime/pool/annex.h"
#include "stowage/runtime/pool/free_map.h"
#include "stowage/runtime/pool/heap.h"
#include "stowage/runtime/pool/page_source.h"
#include "stowage/runtime/pool/page_table.h"
#include "stowage/runtime/pool/pool.h"

namespace stowage {

// The pool on virtual memory. Pages for large blocks fill the home addresses
// from the bottom and pages for small blocks from the top. A buffer that fits
// in no single free run is stitched from several, behind an alias.
class PagePool final : public Pool {
 public:
  static absl::StatusOr<std::shared_ptr<PagePool>> Create(
      std::unique_ptr<PageSource> source);

  // Waits for the device.
  ~PagePool() override;

  // Runs `change` on the idle source, then repeats PageSource::Allow for every
  // mapping.
  absl::Status ChangeAccess(absl::FunctionRef<void(PageSource&)> change);

  // Good until it is closed, or the pool ends. `label` names it in errors.
  Annex& OpenAnnex(Annex::Use use, std::string label = "");

 private:
  friend class Annex;

  PagePool(std::unique_ptr<PageSource> source, Range home);

  Provided Provide(const Request& request) override;
  void Settle(Range range) override;
  absl::StatusOr<bool> Reserve(uint64_t bytes) override;
  absl::Status ReleaseSettled() override { return ReleaseSettled(kNoLimit); }
  absl::Status Pack(Arena& arena, Copy copy,
                    const std::vector<Allocation*>& movable) override;
  void CollectLent(const FencePtr& drain) override;
  absl::Status DrainDevice() override { return source_->Drain(); }
  void ReadHeld(Statistics& statistics) override;
  void ResetPeakHeld() override { peak_held_ = Held(); }
  std::vector<Range> HeldRanges() override;

  // The steps of Provide, in page_pool_provide.cc.
  Provided ProvideCheaply(const Request& request);
  Provided ProvideSmallCheaply(const Request& request);
  Provided ProvideByMapping(const Request& request);
  Provided ProvideByWaiting(const Request& request);
  std::optional<Allocation> PlaceInFreeMemory(const Request& request);
  Allocation PlaceInRun(const Request& request, Range run);
  Allocation PlaceInWindow(const Request& request, Window window);
  Provided GrowAndPlace(const Request& request, Range site);
  bool ShouldTakeAll(const Request& request) const;
  void TakeAllSettled(Arena& arena);
  void SurveyFreeMemory(const Request& request);
  void TakeSurveyed(const Request& request, Range part);
  void Adopt(Arena& arena, Limbo::Entry batch);

  // For a source that cannot join pages, in page_pool_islands.cc. The first two
  // need the free memory surveyed.
  Provided ProvideOnIsland(const Request& request);
  absl::Status ReleaseSurveyedIslands();
  Range SiteForIsland(uint64_t size) const;

  // In page_pool_annexes.cc.
  uint64_t Held() const;
  // With sleeping and imported memory too, since that counts as live.
  uint64_t Budgeted() const;
  // The ladder for `size` more live bytes in an annex. It takes the mutex, and
  // runs `attempt` under it until that is true.
  absl::Status GrowApart(uint64_t size,
                         absl::FunctionRef<absl::StatusOr<bool>()> attempt);
  absl::Status MakeWayFor(uint64_t size);

  void SurveySettled(uint64_t min_size, uint64_t alignment);
  // Stops once it has given back `enough` bytes.
  absl::Status ReleaseSettled(uint64_t enough);

  // Where pages would make a run of `size` bytes, with the surveyed free memory
  // below them. Empty if no gap is large enough.
  Range SiteForRun(uint64_t size) const;
  Range SiteForSmallHeap(uint64_t size) const;
  bool IsForSmallBlocks(Range range) const;
  // All pages count if they are islands, which have no such places.
  uint64_t HeldForSmallBlocks() const;
  bool WithinBudget(uint64_t growth) const;
  // Fills `site` with pages, for the caller to put in a heap. False if there is
  // no room.
  absl::StatusOr<bool> Grow(Range site);
  // Adds `bytes` of pages to the settled memory.
  absl::StatusOr<bool> GrowAnywhere(uint64_t bytes);
  // Lets `grow` take `bytes` of new pages, for the heaps or an annex. False if
  // there is no room.
  absl::StatusOr<bool> TryGrow(uint64_t bytes,
                               absl::FunctionRef<absl::Status()> grow);
  absl::StatusOr<uint64_t> Room();

  const std::unique_ptr<PageSource> source_;
  PageTable pages_;
  AliasTable aliases_;
  std::vector<std::unique_ptr<Annex>> annexes_;
  // In the pages for large blocks, and in those for small ones.
  Heap settled_large_;
  Heap settled_small_;
  // What the request at hand may use.
  FreeMap free_;
  uint64_t peak_held_ = 0;
};

}  // namespace stowage

#endif  // STOWAGE_RUNTIME_POOL_PAGE_POOL_H_
