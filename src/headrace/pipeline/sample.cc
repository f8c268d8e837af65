#include "headrace/pipeline/sample.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr char kWorkerFaultPayload[] = "headrace/worker-fault";

}  // namespace

Status AsWorkerFault(Status status) {
  status.SetPayload(kWorkerFaultPayload, {});
  return status;
}

bool IsWorkerFault(const Status& status) {
  return status.GetPayload(kWorkerFaultPayload).has_value();
}

StatusOr<Element*> FindField(Element& sample, const std::optional<Key>& field) {
  if (!field) return &sample;
  Nest* nest = sample.As<Nest>();
  if (Element* item = nest ? nest->Find(*field) : nullptr) return item;
  const auto* name = std::get_if<std::string>(&*field);
  if (nest && name) {
    for (const absl::string_view choice : absl::StrSplit(*name, ';')) {
      const auto key = std::ranges::find(nest->keys, Key(std::string(choice)));
      if (key == nest->keys.end()) continue;
      *key = *field;
      return &nest->items[key - nest->keys.begin()];
    }
  }
  return DataError("it has no field ", DescribeKey(*field), "; it is ", sample.Describe());
}

Status CheckSkipped(const Skips::Count& count, double fraction_max, uint64_t seen_min) {
  const auto seen = static_cast<double>(std::max({count.seen, seen_min, uint64_t{1}}));
  if (static_cast<double>(count.skipped) / seen <= fraction_max) return {};
  return DataError("skip_errors: ", count.skipped, " of ", count.seen,
                   " samples were bad, which is more than max_fraction=", fraction_max);
}

Status CheckRoom(std::span<const Sample> samples, size_t made) {
  // Measuring a host's value takes time, which only many samples are worth.
  constexpr size_t kSamplesMin = 1024;
  constexpr size_t kMeasured = 4;
  if (made != kMeasured || samples.size() < kSamplesMin) return {};
  size_t least = SIZE_MAX;
  for (const Sample& sample : samples.first(made)) least = std::min(least, sample.value.ByteSize());
  return CheckBatchBytes(samples.size(), least);
}

}  // namespace headrace
