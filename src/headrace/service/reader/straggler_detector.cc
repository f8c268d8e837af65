#include "headrace/service/reader/straggler_detector.h"

#include <algorithm>
#include <vector>

namespace headrace::service {
namespace {

constexpr Duration kInterval = std::chrono::milliseconds(250);
// A worker that gets no work is not measured, so its times are forgotten after this.
constexpr Duration kMemory = std::chrono::seconds(30);
constexpr double kFactorMin = 2;
// Batch times below this count as equal.
constexpr double kNanosecondsMin = 5e5;
constexpr uint64_t kSamplesPerReportMax = 4;

double Quantile(std::vector<double> values, size_t divisor) {
  const auto place = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) / divisor);
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace

void StragglerDetector::Add(WorkerId worker, uint64_t batches, uint64_t nanoseconds) {
  if (batches == 0) return;
  Record& record = records_[worker];
  record.updated = updated_;
  record.nanoseconds.insert(record.nanoseconds.end(), std::min(batches, kSamplesPerReportMax),
                            static_cast<double>(nanoseconds) / static_cast<double>(batches));
  while (record.nanoseconds.size() > 2 * samples_min_) record.nanoseconds.pop_front();
}

bool StragglerDetector::OnTick(TimePoint now) {
  if (now - updated_ < kInterval) return false;
  updated_ = now;
  std::erase_if(records_, [&](const auto& entry) { return now - entry.second.updated > kMemory; });
  slow_.clear();
  std::vector<double> times;
  for (const auto& [worker, record] : records_) {
    if (record.nanoseconds.size() < samples_min_) continue;
    const double time = Quantile({record.nanoseconds.begin(), record.nanoseconds.end()}, 4);
    slow_[worker] = times.emplace_back(std::max(kNanosecondsMin, time));
  }
  const double usual = times.empty() ? 1 : Quantile(std::move(times), 2);
  for (auto& [worker, factor] : slow_) factor /= usual;
  std::erase_if(slow_, [](const auto& entry) { return entry.second < kFactorMin; });
  return true;
}

}  // namespace headrace::service
