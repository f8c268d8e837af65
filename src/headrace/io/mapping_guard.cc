#include "headrace/io/mapping_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>

namespace headrace {
namespace {

// The signal handler reads all of this, so it has no lock and is never freed.
struct GuardedRange {
  std::atomic<bool> is_taken;
  std::atomic<uint32_t> version;  // Odd while `start` and `end` are valid.
  std::atomic<uintptr_t> start;
  std::atomic<uintptr_t> end;
  std::atomic<bool> has_lost_pages;
};
constinit std::array<GuardedRange, 1 << 16> guarded_ranges{};
constinit std::atomic<size_t> next_guarded_range = 0;
constinit std::atomic<uintptr_t> page_bytes = 0;

// A ring of the latest handlers that Arm displaced.
constinit std::array<struct sigaction, 16> displaced_handlers{};
constinit std::atomic<size_t> displaced_count = 0;

// Replaces a guarded range with zeros, from the page of `address` on. Returns whether it could.
bool ReplaceLostPages(uintptr_t address) {
  uintptr_t lost_end = 0;
  for (GuardedRange& range : guarded_ranges) {
    const uint32_t version = range.version;
    const uintptr_t start = range.start;
    const uintptr_t end = range.end;
    if (version % 2 == 0 || range.version != version || address < start || address >= end) continue;
    range.has_lost_pages = true;
    lost_end = std::max(lost_end, end);
  }
  if (lost_end == 0) return false;
  const uintptr_t page = address - address % page_bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return ::mmap(reinterpret_cast<void*>(page), lost_end - page, PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

// Touches the last page of each guarded range, and returns whether any range has lost pages.
bool FindLostPages() {
  return std::ranges::any_of(guarded_ranges, [](const GuardedRange& range) {
    if (range.version % 2 == 0 || range.start == range.end) return false;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    [[maybe_unused]] const char last = *reinterpret_cast<const volatile char*>(range.end - 1);
    return range.has_lost_pages.load();
  });
}

// A displaced handler may have displaced ours in its turn, and then gives the signal back: it
// raises it again, or returns so that the fault recurs. Such a signal goes to the next older one.
void PassOnBusError(int number, siginfo_t* info, void* context) {
  static constinit std::atomic<size_t> handlers_tried = 0;
  static constinit std::atomic<bool> is_in_handler = false;
  static constinit std::atomic<void*> returned_from = nullptr;
  const bool is_fault = info->si_code > 0;
  const bool is_back = is_fault ? returned_from == info->si_addr : is_in_handler.load();
  // A handler that was installed in the middle of a read gets the fault first, and faulthandler
  // then raises it for us, without its address. If we return, the fault recurs and comes to us.
  if (!is_back && info->si_code == SI_TKILL && FindLostPages()) return;
  if (!is_back) handlers_tried = 0;
  const size_t age = handlers_tried++;
  const size_t count = displaced_count;
  struct sigaction handler{};  // SIG_DFL.
  if (age < std::min(count, displaced_handlers.size())) {
    handler = displaced_handlers[(count - 1 - age) % displaced_handlers.size()];
  }
  if (handler.sa_handler == SIG_IGN && !is_fault) return;
  if (handler.sa_handler == SIG_DFL || handler.sa_handler == SIG_IGN) {
    (void)::signal(number, SIG_DFL);
    (void)::raise(number);
    return;
  }
  is_in_handler = true;
  if (handler.sa_flags & SA_SIGINFO) {
    handler.sa_sigaction(number, info, context);
  } else {
    handler.sa_handler(number);
  }
  is_in_handler = false;
  if (is_fault) returned_from = info->si_addr;
}

void OnBusError(int number, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  if (info->si_code <= 0 || !ReplaceLostPages(reinterpret_cast<uintptr_t>(info->si_addr))) {
    PassOnBusError(number, info, context);
  }
  errno = saved_errno;
}

}  // namespace

void MappingGuard::Arm() {
  struct sigaction ours{};
  ours.sa_sigaction = OnBusError;
  ours.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART;
  struct sigaction displaced{};
  if (::sigaction(SIGBUS, &ours, &displaced) != 0 || displaced.sa_sigaction == OnBusError) return;
  displaced_handlers[displaced_count++ % displaced_handlers.size()] = displaced;
}

StatusOr<std::unique_ptr<const MappingGuard>> MappingGuard::Create(std::string path,
                                                                   std::string_view memory) {
  page_bytes = ::sysconf(_SC_PAGESIZE);
  for (size_t tries = 0; tries < guarded_ranges.size(); ++tries) {
    const size_t slot = next_guarded_range++ % guarded_ranges.size();
    GuardedRange& range = guarded_ranges[slot];
    if (range.is_taken.exchange(true)) continue;
    range.start = reinterpret_cast<uintptr_t>(memory.data());
    range.end = range.start + memory.size();
    range.has_lost_pages = false;
    ++range.version;
    std::unique_ptr<MappingGuard> guard(new MappingGuard(std::move(path), slot));
    if (memory.empty()) return guard;
    Arm();
    const size_t in_last_page = std::min(memory.size(), (range.end - 1) % page_bytes + 1);
    const std::string_view last_page = memory.substr(memory.size() - in_last_page);
    guard->sentinel_ = &last_page[std::min(last_page.find_last_not_of('\0'), in_last_page - 1)];
    guard->sentinel_value_ = *guard->sentinel_;
    return guard;
  }
  return Error(StatusCode::kResourceExhausted, path, ": ", guarded_ranges.size(),
               " files are mapped already");
}

MappingGuard::~MappingGuard() {
  ++guarded_ranges[slot_].version;
  guarded_ranges[slot_].is_taken = false;
}

Status MappingGuard::Check() const {
  // The caller's reads come first. After a cut before the last page, reading the sentinel faults.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const bool is_same = !sentinel_ || *sentinel_ == sentinel_value_;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (is_same && !guarded_ranges[slot_].has_lost_pages) return {};
  return DataError(path_,
                   ": it was cut short or overwritten while it was read, or its disk failed");
}

}  // namespace headrace
