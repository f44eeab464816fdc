#include "stowage/runtime/pool/stitch_plan.h"

#include <algorithm>

namespace stowage {
namespace {

// A run that reaches at least one page boundary.
struct Candidate {
  Range run;
  Range whole_pages;

  Range AsFirst() const { return {run.begin, whole_pages.end}; }
  Range AsLast() const { return {whole_pages.begin, run.end}; }
  uint64_t head() const { return whole_pages.begin - run.begin; }
  uint64_t tail() const { return run.end - whole_pages.end; }
};

// Takes the candidates in order, until one can finish the buffer.
StitchPlan Assemble(const std::vector<Candidate>& candidates, uint64_t size) {
  StitchPlan plan{.deficit = size};
  const auto add = [&plan](Range piece) {
    if (piece.empty()) return;
    plan.pieces.push_back(piece.Front(plan.deficit));
    plan.deficit -= plan.pieces.back().size();
  };
  const auto finishes = [&plan](const Candidate& candidate) {
    return candidate.AsLast().size() >= plan.deficit;
  };
  for (auto it = candidates.begin(); it != candidates.end(); ++it) {
    if (plan.deficit == 0) break;
    if (it == candidates.begin()) {
      add(it->AsFirst());
    } else if (finishes(*it) || finishes(candidates.back())) {
      add(std::find_if(candidates.rbegin(), candidates.rend(), finishes)
              ->AsLast());
    } else {
      add(it->whole_pages);
    }
  }
  return plan;
}

}  // namespace

StitchPlan PlanStitch(const FreeMap& free, const PageTable& pages,
                      uint64_t size) {
  std::vector<Candidate> candidates;
  for (const Range run : free.runs()) {
    const Range inner = pages.Inner(run);
    if (inner.begin <= inner.end) candidates.push_back({run, inner});
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate& a, const Candidate& b) {
                     return a.AsLast().size() > b.AsLast().size();
                   });
  StitchPlan plan = Assemble(candidates, size);
  if (plan.deficit == 0 || candidates.size() < 2) return plan;

  // Only the two ends can use part of a page: give them the largest parts.
  const auto by = [](uint64_t (Candidate::*part)() const) {
    return [part](const Candidate& a, const Candidate& b) {
      return (a.*part)() < (b.*part)();
    };
  };
  std::iter_swap(candidates.begin(),
                 std::max_element(candidates.begin(), candidates.end(),
                                  by(&Candidate::head)));
  std::iter_swap(candidates.end() - 1,
                 std::max_element(candidates.begin() + 1, candidates.end(),
                                  by(&Candidate::tail)));
  return Assemble(candidates, size);
}

}  // namespace stowage
