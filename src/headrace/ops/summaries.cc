// Summaries for TensorBoard, which a monitored session fetches unasked.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <set>

#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"
#include "headrace/proto/summary.pb.h"

namespace headrace::ops {
namespace {

Status SetSummary(Call& call, const tf::Summary& summary) {
  return SetOutput(call, 0, NewStrings(call.device, {}, summary.ByteSizeLong(), [&](int64_t) {
                     return summary.SerializeAsString();
                   }));
}

Status Scalars(Call& call) {
  const std::span<const std::string> tags = call.in(0).strings();
  if (Count(call.in(0)) != 1 || Count(call.in(1)) != 1) {
    HR_RETURN_IF_ERROR(CheckSameShape(call.in(0).shape(), call.in(1).shape()));
  }
  HR_ASSIGN_OR_RETURN(const Tensor numbers, Convert(call.device, call.in(1), DType::kFloat32));
  tf::Summary summary;
  for (size_t i = 0; i < tags.size(); ++i) {
    tf::Summary::Entry& entry = *summary.add_entries();
    entry.set_tag(tags[i]);
    entry.set_number(Items<float>(numbers)[i]);
  }
  return SetSummary(call, summary);
}

// TensorFlow's: each bucket ends a tenth further from zero than the last.
std::vector<double> BucketEnds() {
  std::vector<double> ends = {-DBL_MAX, 0, DBL_MAX};
  for (double end = 1e-12; end < 1e20;) {
    ends.insert(ends.end(), {-end, end});
    end *= 1.1;
  }
  std::ranges::sort(ends);
  return ends;
}

Status Histogram(Call& call) {
  // Threads may still look while the process exits.
  static const std::vector<double>& ends = *new std::vector<double>(BucketEnds());
  HR_RETURN_IF_ERROR(CheckRank(call.in(0), 0, "the tag"));
  HR_ASSIGN_OR_RETURN(const Tensor numbers, Convert(call.device, call.in(1), DType::kFloat64));
  tf::Summary summary;
  tf::Summary::Entry& entry = *summary.add_entries();
  entry.set_tag(call.in(0).strings()[0]);
  tf::Summary::Histogram& histogram = *entry.mutable_histogram();
  histogram.set_least(DBL_MAX);
  histogram.set_most(-DBL_MAX);
  histogram.set_count(static_cast<double>(Count(numbers)));
  std::vector<double> counts(ends.size());
  for (const double number : std::span(Items<double>(numbers), Count(numbers))) {
    if (!std::isfinite(number))
      return InvalidArgument(Quoted(entry.tag()), " has the value ", number);
    ++counts[std::upper_bound(ends.begin(), ends.end() - 1, number) - ends.begin()];
    histogram.set_least(std::min(histogram.least(), number));
    histogram.set_most(std::max(histogram.most(), number));
    histogram.set_sum(histogram.sum() + number);
    histogram.set_sum_of_squares(histogram.sum_of_squares() + number * number);
  }
  for (size_t i = 0; i < counts.size(); ++i) {
    const bool joins_next = counts[i] == 0 && i + 1 < counts.size() && counts[i + 1] == 0;
    if (joins_next) continue;
    histogram.add_ends(ends[i]);
    histogram.add_counts(counts[i]);
  }
  return SetSummary(call, summary);
}

// Entries of kinds that are not declared pass through.
Status MergeSummaries(Call& call) {
  tf::Summary all;
  std::set<std::string> tags;
  for (const Value& input : call.inputs) {
    for (const std::string& bytes : input.tensor().strings()) {
      tf::Summary one;
      if (!one.ParseFromString(bytes)) return InvalidArgument("an input is not a summary");
      for (tf::Summary::Entry& entry : *one.mutable_entries()) {
        if (!entry.tag().empty() && !tags.insert(entry.tag()).second) {
          return InvalidArgument("the tag ", Quoted(entry.tag()), " comes twice");
        }
        *all.add_entries() = std::move(entry);
      }
    }
  }
  return SetSummary(call, all);
}

}  // namespace

constinit const OpTable kSummaryOps = {
    {"ScalarSummary(tags: string, values: T) -> (summary: string)", Plain<Scalars>},
    {"HistogramSummary(tag: string, values: T=float32) -> (summary: string)", Plain<Histogram>},
    {"MergeSummary(inputs: N * string) -> (summary: string)", Plain<MergeSummaries>},
};

}  // namespace headrace::ops
