#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "headrace/base/status.h"
#include "headrace/data/stock.h"
#include "headrace/journal/journal.h"
#include "headrace/proto/ledger.pb.h"

namespace headrace::data {

// Raised whenever an older dispatcher could misread the records.
inline constexpr int kLedgerVersion = 1;

// All that the dispatcher keeps in its journal: who consumes each shared stream, and what has been
// granted of it. Apply is the only way to change it, both at the time and in recovery.
class LedgerState {
 public:
  struct Consumer {
    std::optional<uint32_t> rank;
    v1::Grant last_grant;
  };

  struct Job {
    uint64_t attempt = 0;
    uint64_t pieces = 0;
    uint32_t world_size = 1;
    std::deque<uint64_t> fenced;
    std::set<uint32_t> ranks_seen;
    std::map<uint64_t, Consumer> consumers;
    uint64_t first_epoch = 0;
    std::map<uint64_t, Stock> epochs;
  };

  // Fails, changing nothing, for a record that does not fit.
  Status Apply(const v1::LedgerRecord& record);
  // Records that rebuild this state.
  Records Snapshot() const;

  const std::map<std::string, Job>& jobs() const { return jobs_; }
  const Job* Find(const std::string& key) const;

 private:
  static Stock& StockOf(Job& job, uint64_t epoch);

  std::map<std::string, Job> jobs_;
};

}  // namespace headrace::data
