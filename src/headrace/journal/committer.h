#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "headrace/base/thread_pool.h"
#include "headrace/journal/journal.h"

namespace headrace {

// Writes a journal on a thread of its own, so that its owner never waits for the disk. Records that
// arrive during one sync are all written by the next (group commit). Call it from one thread.
class Committer {
 public:
  struct Options {
    // Returns records that rebuild the whole current state, including the commit in progress.
    std::function<Records()> snapshot;
    // A snapshot replaces the records once they are this large, and twice as large as the last one.
    size_t compact_bytes = size_t{4} << 20;
  };

  Committer(std::unique_ptr<Journal> journal, Options options, Environment& environment);

  // Passes the journal's records to `recover`, and replaces them with a snapshot. That write also
  // finds a read-only disk at start-up. Must come before any Commit.
  Status Recover(const std::function<Status(const Records&)>& recover);

  // Calls `done`, on the committer's thread and in order, once `records` and all earlier ones are
  // synced, or have failed. After a failure, nothing more is written.
  void Commit(Records records, std::function<void(const Status&)> done);

 private:
  struct Group {
    bool replaces = false;
    Records records;
    std::vector<std::function<void(const Status&)>> waiters;
  };

  Records TakeSnapshot();
  void Flush();

  const std::unique_ptr<Journal> journal_;
  const Options options_;
  // Bytes that may be appended before the next snapshot. The first write is always a snapshot.
  size_t bytes_left_ = 0;
  Status failure_;  // Used only on thread_.
  std::mutex mutex_;
  std::optional<Group> next_;  // Guarded by mutex_.
  ThreadPool thread_;
};

// How a server keeps its state across restarts.
struct Durability {
  std::unique_ptr<Journal> journal;  // Null: the state is only in memory.
  // Called once, on one of the server's threads, when the journal cannot be written. Nothing that
  // depends on it is sent from then on.
  std::function<void(const Status&)> on_failure;
  size_t compact_bytes = Committer::Options().compact_bytes;
};

}  // namespace headrace
