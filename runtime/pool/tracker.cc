#include "stowage/runtime/pool/tracker.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "stowage/runtime/error.h"
#include "stowage/runtime/statistics.h"

namespace stowage {
namespace {

constexpr size_t kLongestLabel = 1024;
constexpr size_t kLabelsInAnError = 8;

// The labels of the scopes that this thread has begun, on every pool, oldest
// first. Any thread may end a scope, so ended ones are dropped only later.
using LabelStack = std::vector<std::shared_ptr<const Label>>;

// Null before the first scope, and again while the thread's last destructors
// allocate.
constinit thread_local LabelStack* label_stack = nullptr;

void PushLabel(std::shared_ptr<const Label> label) {
  struct Owner {
    Owner() { label_stack = &stack; }
    ~Owner() { label_stack = nullptr; }
    LabelStack stack;
  };
  static thread_local Owner owner;
  if (label_stack == nullptr) return;
  std::erase_if(*label_stack, [](const auto& old) {
    return old->scopes.back()->ended.load();
  });
  label_stack->push_back(std::move(label));
}

const std::string& TextOf(const std::shared_ptr<const Label>& label) {
  static const auto* const none = new std::string;
  return label != nullptr ? label->text : *none;
}

}  // namespace

Tracker::Tracker() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): never set here.
  if (const char* folder = std::getenv("STOWAGE_RECORD_DIR")) {
    automatic_folder_ = folder;
  }
}

void Tracker::SetName(std::string name, int device) {
  name_ = std::move(name);
  device_ = device;
}

bool Tracker::IsOn() const {
  return !open_.empty() || !labelled_.empty() || log_ != nullptr ||
         automatic_log_ != nullptr || !automatic_folder_.empty();
}

bool Tracker::on() {
  const std::lock_guard lock(mutex_);
  return IsOn();
}

void Tracker::SetLive(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  live_ = bytes;
}

bool Tracker::Allocated(uint64_t address, uint64_t size, uint64_t stream) {
  const std::lock_guard lock(mutex_);
  Add(address, size, stream, CurrentLabel());
  return IsOn();
}

bool Tracker::Freed(uint64_t address, uint64_t size, uint64_t stream) {
  if (address == 0) return true;
  const std::lock_guard lock(mutex_);
  Remove(address, size, stream);
  return IsOn();
}

bool Tracker::Changed(Range before, Range after, uint64_t stream) {
  const std::lock_guard lock(mutex_);
  Add(after.begin, after.size(), stream,
      Remove(before.begin, before.size(), stream));
  return IsOn();
}

void Tracker::Add(uint64_t address, uint64_t size, uint64_t stream,
                  std::shared_ptr<const Label> label) {
  live_ += size;
  for (ScopeTally* scope : open_) {
    scope->figures.peak = std::max(scope->figures.peak, live_);
  }
  // In a log, an empty buffer has no address and is never freed.
  Log(&LogWriter::Allocated,
      {size > 0 ? address : 0, size, stream, TextOf(label)});
  if (label == nullptr || address == 0) return;
  for (const auto& scope : label->scopes) {
    ScopeFigures& figures = scope->figures;
    figures.own += size;
    figures.own_peak = std::max(figures.own_peak, figures.own);
  }
  labelled_.insert_or_assign(address, Labelled{size, std::move(label)});
}

std::shared_ptr<const Label> Tracker::Remove(uint64_t address, uint64_t size,
                                             uint64_t stream) {
  live_ -= size;
  if (size > 0) {
    Log(&LogWriter::Freed, {address, size, stream, TextOf(nullptr)});
  }
  auto entry = labelled_.extract(address);
  if (!entry) return nullptr;
  for (const auto& scope : entry.mapped().label->scopes) {
    scope->figures.own -= size;
  }
  return std::move(entry.mapped().label);
}

void Tracker::Failed(uint64_t size, uint64_t stream) {
  const std::lock_guard lock(mutex_);
  Log(&LogWriter::Failed, {0, size, stream, TextOf(CurrentLabel())});
}

std::shared_ptr<const Label> Tracker::CurrentLabel() const {
  if (label_stack == nullptr) return nullptr;
  const auto it = std::find_if(
      label_stack->rbegin(), label_stack->rend(), [&](const auto& label) {
        const ScopeTally& scope = *label->scopes.back();
        return scope.tracker == this && !scope.ended;
      });
  return it == label_stack->rend() ? nullptr : *it;
}

std::shared_ptr<const Label> Tracker::Begin(const std::string& name,
                                            bool watched) {
  auto label = std::make_shared<Label>();
  if (const auto outer = CurrentLabel()) {
    for (const auto& scope : outer->scopes) {
      if (scope->ended) continue;
      label->scopes.push_back(scope);
      if (label->text.size() < kLongestLabel) {
        absl::StrAppend(&label->text, scope->name, "/");
      }
    }
  }
  label->text += name;
  label->scopes.emplace_back(new ScopeTally{.tracker = this, .name = name});

  const std::lock_guard lock(mutex_);
  if (!watched && !IsOn()) return nullptr;
  label->scopes.back()->figures = {.start = live_, .peak = live_};
  open_.push_back(label->scopes.back().get());
  PushLabel(label);
  return label;
}

ScopeFigures Tracker::Read(const ScopeTally& scope) {
  const std::lock_guard lock(mutex_);
  ScopeFigures figures = scope.figures;
  figures.current = live_;
  return figures;
}

void Tracker::ResetPeak(ScopeTally& scope) {
  const std::lock_guard lock(mutex_);
  scope.figures.peak = live_;
  scope.figures.own_peak = scope.figures.own;
}

void Tracker::End(ScopeTally& scope) {
  const std::lock_guard lock(mutex_);
  scope.ended = true;
  std::erase(open_, &scope);
}

std::string Tracker::LabelOf(uint64_t address) {
  const std::lock_guard lock(mutex_);
  const auto it = labelled_.find(address);
  return it == labelled_.end() ? "" : it->second.label->text;
}

std::string Tracker::DescribeLabels() {
  const std::lock_guard lock(mutex_);
  if (labelled_.empty()) return "";
  absl::flat_hash_map<absl::string_view, uint64_t> bytes_by_label;
  for (const auto& [address, buffer] : labelled_) {
    bytes_by_label[buffer.label->text] += buffer.size;
  }
  std::vector<std::pair<absl::string_view, uint64_t>> totals(
      bytes_by_label.begin(), bytes_by_label.end());
  std::sort(totals.begin(), totals.end(), [](const auto& a, const auto& b) {
    return std::tie(b.second, a.first) < std::tie(a.second, b.first);
  });
  totals.resize(std::min(totals.size(), kLabelsInAnError));

  std::string text = "; live by label: ";
  uint64_t rest = live_;
  for (const auto& [label, bytes] : totals) {
    absl::StrAppend(&text, "\"", absl::Utf8SafeCEscape(label), "\" ",
                    FormatBytes(bytes), ", ");
    rest -= bytes;
  }
  return absl::StrCat(text, "the rest ", FormatBytes(rest));
}

absl::Status Tracker::CheckNotRecording() {
  const std::lock_guard lock(mutex_);
  if (log_ == nullptr) return absl::OkStatus();
  return MakeError(ErrorKind::kInvalidArgument,
                   absl::StrCat("pool ", name_, " is being recorded already"));
}

void Tracker::StartLog(std::unique_ptr<LogWriter> log) {
  const std::lock_guard lock(mutex_);
  log_ = std::move(log);
}

std::unique_ptr<LogWriter> Tracker::TakeLog() {
  const std::lock_guard lock(mutex_);
  return std::move(log_);
}

void Tracker::Log(void (LogWriter::*write)(const LogWriter::Row&),
                  const LogWriter::Row& row) {
  if (log_ != nullptr) (*log_.*write)(row);
  if (!automatic_folder_.empty()) OpenAutomaticLog();
  if (automatic_log_ == nullptr) return;
  (*automatic_log_.*write)(row);
  if (const absl::Status status = automatic_log_->status(); !status.ok()) {
    GiveUpAutomaticLog(status);
  }
}

void Tracker::OpenAutomaticLog() {
  const std::string folder = std::exchange(automatic_folder_, "");
  std::error_code open_will_say_why;
  std::filesystem::create_directories(folder, open_will_say_why);
  // Numbered across pools, so that each needs only one try as a rule.
  static constinit std::atomic<int> repeats{1};
  for (std::string suffix;; suffix = absl::StrCat("-", ++repeats)) {
    auto log = LogWriter::Open(
        absl::StrCat(folder, "/", name_, "-", getpid(), suffix, ".csv"),
        LogWriter::IfPresent::kFail);
    if (log.ok()) {
      automatic_log_ = *std::move(log);
      return;
    }
    if (NativeCodeOf(log.status()) !=
        NativeCode{NativeCode::Domain::kErrno, EEXIST}) {
      GiveUpAutomaticLog(log.status());
      return;
    }
  }
}

// Nobody has called for this log, so there is nobody to return an error to.
void Tracker::GiveUpAutomaticLog(const absl::Status& why) {
  automatic_log_ = nullptr;
  absl::FPrintF(stderr, "stowage: STOWAGE_RECORD_DIR: cannot record %s: %s\n",
                name_, why.message());
}

}  // namespace stowage
