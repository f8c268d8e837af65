#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "headrace/base/status.h"
#include "headrace/journal/journal.h"
#include "headrace/proto/ledger.pb.h"
#include "headrace/service/stock.h"

namespace headrace::service {

// Raised whenever an older dispatcher could misread the records.
inline constexpr int kLedgerVersion = 2;

// All that the dispatcher keeps in its journal: who consumes each shared stream, what has been
// granted of it, and what each consumer has yet to hand out. Apply is the only way to change it,
// both at the time and in recovery.
class LedgerState {
 public:
  struct Consumer {
    std::optional<uint32_t> rank;
    v1::Grant last_grant;
    std::map<uint64_t, v1::LedgerRecord::Holding> holdings;  // By lane.
    uint64_t taken = 0;                                      // These two as in its last receipt.
    uint64_t limit = 0;
    uint64_t revocations = 0;
  };

  struct Job {
    uint64_t attempt = 0;
    uint64_t pieces = 0;
    uint32_t world_size = 1;
    std::string code;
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
  static void Hold(Consumer& consumer, const v1::LedgerRecord::Granted& granted);
  static void Receive(Job& job, Consumer& consumer, const v1::Receipt& receipt);
  static void Release(Job& job, Consumer& consumer);

  std::map<std::string, Job> jobs_;
};

}  // namespace headrace::service
