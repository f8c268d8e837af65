#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/status.h"

namespace headrace::session {

// A master's or a worker's sessions, by handle. A session counts as in use while anything else
// holds a pointer to it. Thread-safe.
template <typename Session>
class SessionTable {
 public:
  using Ptr = std::shared_ptr<Session>;

  Status Add(const std::string& handle, Ptr session) {
    if (handle.empty()) return Missing(handle);
    std::lock_guard lock(mutex_);
    HR_RETURN_IF_ERROR(end_);
    if (entries_.try_emplace(handle, Entry{std::move(session)}).second) return {};
    return InvalidArgument("there is a session ", Quoted(handle), " already");
  }

  StatusOr<Ptr> Find(const std::string& handle) {
    std::lock_guard lock(mutex_);
    const auto found = entries_.find(handle);
    if (found == entries_.end()) return Missing(handle);
    found->second.idle_since.reset();
    return found->second.session;
  }

  StatusOr<Ptr> Take(const std::string& handle) {
    std::lock_guard lock(mutex_);
    auto found = entries_.extract(handle);
    if (!found) return Missing(handle);
    return std::move(found.mapped().session);
  }

  // Removes and returns the sessions for which `is_chosen(session, idle)` is true. `idle` is the
  // time since a call of TakeIf first found the session unused.
  template <typename Predicate>
  std::vector<Ptr> TakeIf(const Predicate& is_chosen) {
    const TimePoint now = Clock::now();
    std::vector<Ptr> taken;
    std::lock_guard lock(mutex_);
    for (auto each = entries_.begin(); each != entries_.end();) {
      Entry& entry = each->second;
      if (!entry.idle_since || entry.session.use_count() > 1) entry.idle_since = now;
      if (is_chosen(*entry.session, now - *entry.idle_since)) {
        taken.push_back(std::move(entry.session));
        each = entries_.erase(each);
      } else {
        ++each;
      }
    }
    return taken;
  }

  // `visit` runs under the lock. A visit does not reset a session's idle time.
  template <typename Visit>
  void ForEach(const Visit& visit) {
    std::lock_guard lock(mutex_);
    for (const auto& [handle, entry] : entries_) visit(*entry.session);
  }

  std::vector<Ptr> TakeAll() {
    return TakeIf([](const Session&, Duration) { return true; });
  }

  // From now on, Add fails.
  void Stop(const Status& reason) {
    std::lock_guard lock(mutex_);
    end_ = reason;
  }

 private:
  struct Entry {
    Ptr session;
    std::optional<TimePoint> idle_since;
  };

  static Status Missing(const std::string& handle) {
    if (handle.empty()) return InvalidArgument("a session's handle must not be empty");
    return Error(
        StatusCode::kAborted, "the session ", Quoted(handle),
        " is gone: this task has restarted, or the session was closed, reset or idle for too long");
  }

  std::mutex mutex_;  // Guards all below.
  std::map<std::string, Entry> entries_;
  Status end_;
};

}  // namespace headrace::session
