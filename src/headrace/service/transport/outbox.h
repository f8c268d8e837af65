// What a local stream has yet to write to its socket.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "headrace/rpc/stream.h"

namespace headrace::service {

// What the socket carries after the handshake (rpc/handshake.h). Bytes follow only where a comment
// says so.
struct LocalRecord {
  enum class Kind : uint64_t {
    kInline,  // A part, whose bytes follow.
    kShared,  // A part in a segment, lent as `id`. A segment's first use carries its descriptor.
    kReturn,  // The loan `id` is returned.
    kKeep,    // Likewise, but a forked process may still read its segment.
    kRetire,  // The segment will not be used again.
    kClose,   // `id` is a status code. Its message follows.
  };

  std::string_view Bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }

  Kind kind = Kind::kInline;
  uint64_t id = 0;
  uint64_t size = 0;
  uint64_t segment = 0;
  uint64_t offset = 0;
  uint64_t ends_frame = 0;
};

// One thread at a time has the turn to write: the stream's writing thread, or a sender that finds
// nothing queued. Buffers that outlive the stream may still post to it. Thread-safe.
class Outbox {
 public:
  // Without a value, it only wakes the writing thread.
  using Item = std::variant<std::monostate, LocalRecord, rpc::Frame>;

  void Post(Item item);
  // The loan goes back with the next item, or once such loans have a few MiB. That costs the peer
  // no memory, since it sends only what an item has asked for.
  void Return(uint64_t loan, size_t bytes);

  // These begin a turn, and append the records of returned loans to `bytes`.
  // Waits for an item. Empty once closed.
  std::optional<Item> Take(std::string& bytes);
  // False if an item is queued, or another thread has the turn.
  bool TryTurn(std::string& bytes);
  // The first turn is the handshake's. With `has_unsent`, the writing thread takes the next.
  void EndTurn(bool has_unsent = false);

  // True the first time.
  bool Close();

 private:
  // A forked child frees its copies of the parent's buffers, and may have inherited a held lock.
  bool IsInherited() const { return ::getpid() != process_; }
  void BeginTurnLocked(std::string& bytes);

  const pid_t process_ = ::getpid();
  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::string returns_;  // Records.
  size_t returned_bytes_ = 0;
  bool is_in_turn_ = true;
  bool closed_ = false;
};

}  // namespace headrace::service
