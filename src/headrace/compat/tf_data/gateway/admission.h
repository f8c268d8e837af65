#pragma once

#include <algorithm>
#include <map>

#include "headrace/proto/stock_data.pb.h"

namespace headrace::compat::tf_data {

// Finds the round at which the consumers of a coordinated read all begin to use new tasks.
//
// Each is asked to stop before a round, and says at its next heartbeat whether it was in time. It
// stays stopped for as long as it is asked to stop anywhere, so the round may be raised meanwhile.
class RoundBarrier {
 public:
  explicit RoundBarrier(int64_t round) : round_(round) {}

  int64_t round() const { return round_; }

  // Whether all `consumers` have stopped at or before round().
  bool OnHeartbeat(const stock_data::HeartbeatRequest& request, int64_t consumers) {
    const auto [client, is_new] = stopped_.try_emplace(request.client());
    client->second = request.has_blocked_round() && request.blocked_round() <= round_;
    if (!client->second) {
      if (!is_new) margin_ = std::min(2 * margin_, kMarginMax);
      round_ = std::max(round_, std::min(request.round(), kRoundMax) + margin_);
    }
    const auto is_stopped = [](const auto& entry) { return entry.second; };
    return std::ranges::count_if(stopped_, is_stopped) >= consumers;
  }

  void Forget(int64_t client) { stopped_.erase(client); }

 private:
  // A consumer whose tasks have all gone gets through only a round or so at each heartbeat.
  static constexpr int64_t kMarginMax = 64;
  static constexpr int64_t kRoundMax = INT64_MAX / 2;

  int64_t round_;
  int64_t margin_ = 2;
  std::map<int64_t, bool> stopped_;  // By client, for those that have been asked.
};

}  // namespace headrace::compat::tf_data
