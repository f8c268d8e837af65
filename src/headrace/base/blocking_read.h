// Tells which file the process has been waiting for longest, so that a wait can name its storage.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "headrace/base/clock.h"

namespace headrace {

// Put one on the stack around each call that may block on storage. Thread-safe.
class BlockingRead {
 public:
  struct Report {
    std::string name;
    Duration lasted;
  };

  // Borrows `name`.
  explicit BlockingRead(std::string_view name);
  BlockingRead(const BlockingRead&) = delete;
  ~BlockingRead();

  static std::optional<Report> Longest();

 private:
  struct Registry;

  std::string_view name_;
  Registry& registry_;
  TimePoint start_ = Clock::now();
  std::list<const BlockingRead*>::iterator entry_;
};

}  // namespace headrace
