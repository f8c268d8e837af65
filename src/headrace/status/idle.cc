#include "headrace/status/idle.h"

#include <utility>

namespace headrace::status {

std::optional<Duration> IdleClock::Observe(const v1::ServerStatus& status, TimePoint now) {
  const v1::PoolStatus& pool = status.pool();
  const bool is_busy =
      !pool.jobs().empty() || pool.tf_data_jobs() > 0 || status.run().clients() > 0;
  const double arrivals = pool.jobs_started() + status.run().joins();
  if (std::exchange(arrivals_, arrivals) != arrivals || is_busy) last_busy_ = now;
  if (is_busy || !last_busy_) return std::nullopt;
  return now - *last_busy_;
}

}  // namespace headrace::status
