// The ops that map, filter, count, repeat or slice one input.
#include <algorithm>

#include "headrace/base/log.h"
#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/captured_function.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/stages/repeat.h"

namespace headrace::compat::importer {
namespace {

bool HasResources(const Values& values) {
  return std::ranges::any_of(values, [](const ops::Value& value) { return !value.is_tensor(); });
}

class Map final : public Transform {
 public:
  Map(const Dataset& dataset, const Scope& scope)
      : function_(dataset, 0, scope),
        keeps_faults_(scope.keeps_faults),
        // Without num_parallel_calls, a map may rely on updating its variables in order.
        is_serial_(dataset.op().name == "MapDataset" && HasResources(dataset.captures[0])) {}

  Status Apply(std::span<Sample> samples, const Context& context) const override {
    const auto apply = [&](size_t i) -> Status {
      Sample& sample = samples[i];
      if (sample.fault.ok()) sample.fault = Replace(sample, context);
      return keeps_faults_ ? context.Check() : sample.fault;
    };
    if (!is_serial_) return context.threads.ParallelFor(samples.size(), apply);
    for (size_t i = 0; i < samples.size(); ++i) HR_RETURN_IF_ERROR(apply(i));
    return {};
  }

 private:
  Status Replace(Sample& sample, const Context& context) const {
    Values args = ArgumentsOf(sample.value);
    std::vector<Element>& components = sample.value.As<Nest>()->items;
    components.clear();
    HR_ASSIGN_OR_RETURN(const Values results, function_.Tensors(std::move(args), sample, context));
    for (const ops::Value& result : results) {
      if (!result.is_tensor()) {
        return function_.Annotate(InvalidArgument("it must give dense tensors"), sample);
      }
      components.emplace_back(result.tensor());
    }
    return {};
  }

  CapturedFunction function_;
  bool keeps_faults_;
  bool is_serial_;
};

class WhileCursor final : public Cursor {
 public:
  WhileCursor(CursorPtr input, const SampleTest& test) : input_(std::move(input)), test_(test) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0 && input_; --count) {
      const size_t before = out.size();
      HR_RETURN_IF_ERROR(input_->Read(1, out, context));
      if (out.size() == before) break;
      HR_ASSIGN_OR_RETURN(const bool goes_on, test_(out.back(), context));
      if (goes_on) continue;
      out.pop_back();
      input_ = nullptr;
    }
    return {};
  }

  void Save(Position& position) const override {
    position.push_back(input_ ? 0 : 1);
    if (input_) input_->Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    if (position.Next() != 0) input_ = nullptr;
    return input_ ? input_->Restore(position, context) : Status();
  }

 private:
  CursorPtr input_;  // Null once the test has failed.
  const SampleTest& test_;
};

std::string CardinalityText(int64_t cardinality) {
  return cardinality == kInfinite ? "infinitely many" : absl::StrCat(cardinality);
}

Status WrongCardinality(int64_t expected, const std::string& found) {
  return Error(StatusCode::kFailedPrecondition, "assert_cardinality() expected ",
               CardinalityText(expected), " elements, but the dataset has ", found);
}

// Fails unless its input has `expected` elements.
class CountCursor final : public StageCursor {
 public:
  CountCursor(CursorPtr input, int64_t expected)
      : StageCursor(std::move(input)), expected_(expected) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    const size_t before = out.size();
    HR_RETURN_IF_ERROR(input().Read(count, out, context));
    for (size_t i = before; i < out.size(); ++i) seen_ += out[i].fault.ok() ? 1 : 0;
    if (expected_ != kInfinite && seen_ > expected_) return WrongCardinality(expected_, "more");
    const bool has_ended = out.size() - before < count;
    if (has_ended && seen_ != expected_) return WrongCardinality(expected_, CardinalityText(seen_));
    return {};
  }

  void Save(Position& position) const override {
    position.push_back(seen_);
    input().Save(position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    seen_ = static_cast<int64_t>(position.Next());
    return input().Restore(position, context);
  }

 private:
  int64_t expected_;
  int64_t seen_ = 0;
};

SampleTest PredicateOf(const Dataset& dataset, const Scope& scope) {
  return [predicate = CapturedFunction(dataset, 0, scope)](
             const Sample& sample, const Context& context) -> StatusOr<bool> {
    HR_ASSIGN_OR_RETURN(const Tensor keep,
                        predicate.Scalar(ArgumentsOf(sample.value), DType::kBool, sample, context));
    return keep.data().data()[0] != 0;
  };
}

}  // namespace

void LogIgnored(const Status& fault, const Scope& scope) {
  if (fault.ok() || !scope.logs_faults) return;
  Log(LogLevel::kWarning, "ignore_errors() drops an element: " + Message(fault));
}

CursorFactory DropFaults(CursorFactory input, const Scope& scope) {
  return KeepIf(std::move(input), [scope](const Sample& sample, const Context&) {
    LogIgnored(sample.fault, scope);
    return sample.fault.ok();
  });
}

StatusOr<BuiltDataset> BuildUnchanged(const Dataset& /*dataset*/, Inputs& inputs,
                                      const Scope& /*scope*/) {
  return std::move(inputs[0]);
}

StatusOr<BuiltDataset> BuildCounted(const Dataset& dataset, Inputs& inputs,
                                    const Scope& /*scope*/) {
  const int64_t expected = std::max(dataset.Int(0), kUnknown);
  BuiltDataset& input = inputs[0];
  if (input.parts_max == 0) {
    return BuiltDataset{WrapCursor<CountCursor>(std::move(input.open), expected), expected};
  }
  // The input is sharded, so no part can count it. Only a known cardinality can be checked.
  if (input.cardinality == kUnknown) {
    return Error(StatusCode::kUnimplemented,
                 "assert_cardinality() cannot count elements that are divided among workers; apply "
                 "it after distribute(), or use the sharding policy OFF or DATA");
  }
  if (input.cardinality != expected)
    return WrongCardinality(expected, CardinalityText(input.cardinality));
  return BuiltDataset{std::move(input.open), expected};
}

StatusOr<BuiltDataset> BuildMap(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  return BuiltDataset{
      TransformLane(std::move(inputs[0].open), std::make_shared<Map>(dataset, scope)),
      inputs[0].cardinality};
}

StatusOr<BuiltDataset> BuildFilter(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const auto test = [predicate = PredicateOf(dataset, scope), scope](
                        Sample& sample, const Context& context) -> StatusOr<bool> {
    StatusOr<bool> keep = predicate(sample, context);
    if (keep.ok() || !scope.keeps_faults || context.stop.stop_requested()) return keep;
    LogIgnored(keep.status(), scope);
    return false;
  };
  return BuiltDataset{KeepIf(std::move(inputs[0].open), test)};
}

StatusOr<BuiltDataset> BuildRepeat(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const int64_t count = dataset.Int(0);
  BuiltDataset& input = inputs[0];
  BuiltDataset built;
  if (count == 0 || input.cardinality == 0) {
    built.cardinality = 0;
  } else if (count < 0 || input.cardinality == kInfinite) {
    built.cardinality = kInfinite;
  } else if (input.cardinality == kUnknown ||
             __builtin_mul_overflow(count, input.cardinality, &built.cardinality)) {
    built.cardinality = kUnknown;
  }
  built.rotates = input.rotates;
  if (input.rotates && count != 0 &&
      (count < 0 || __builtin_mul_overflow(count, input.parts_max, &built.parts_max))) {
    built.parts_max = kAnyParts;
  }
  std::optional<uint64_t> passes;
  if (count >= 0) passes = count;
  const bool rotates_shards = scope.rotates && scope.shard_by != ShardBy::kNone;
  built.open = RepeatLane(std::move(input.open), passes, rotates_shards ? scope.part->count : 1);
  return built;
}

StatusOr<BuiltDataset> BuildTake(const Dataset& dataset, Inputs& inputs, const Scope& /*scope*/) {
  const int64_t count = dataset.Int(0);
  if (count < 0) return std::move(inputs[0]);
  const int64_t all = inputs[0].cardinality;
  return BuiltDataset{SliceLane(std::move(inputs[0].open), 0, count),
                      all == kInfinite ? count : std::min(all, count)};
}

StatusOr<BuiltDataset> BuildTakeWhile(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  return BuiltDataset{
      WrapCursor<WhileCursor>(std::move(inputs[0].open), PredicateOf(dataset, scope))};
}

StatusOr<BuiltDataset> BuildSkip(const Dataset& dataset, Inputs& inputs, const Scope& /*scope*/) {
  const int64_t count = dataset.Int(0);
  if (count < 0) return BuiltDataset{SliceLane(std::move(inputs[0].open), 0, 0), 0};
  const int64_t all = inputs[0].cardinality;
  return BuiltDataset{SliceLane(std::move(inputs[0].open), count, UINT64_MAX),
                      all < 0 ? all : std::max<int64_t>(all - count, 0)};
}

StatusOr<BuiltDataset> BuildShard(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const int64_t count = dataset.Int(0);
  const int64_t index = dataset.Int(1);
  const int64_t all = inputs[0].cardinality;
  if (count == kShardHint) {
    if (!scope.part->takes_hints) {
      return Error(StatusCode::kFailedPrecondition,
                   "shard() with SHARD_HINT needs the sharding policy HINT");
    }
    return BuiltDataset{
        SelectEvery(std::move(inputs[0].open), scope.part->index, scope.part->count), all,
        PartsFor(all)};
  }
  if (dataset.Flag("require_non_empty")) {
    return Error(StatusCode::kUnimplemented, "require_non_empty is not supported");
  }
  if (index < 0 || index >= count) {
    return InvalidArgument("there is no shard ", index, " of ", count);
  }
  return BuiltDataset{SelectEvery(std::move(inputs[0].open), index, count),
                      all < 0 ? all : all / count + (index < all % count ? 1 : 0)};
}

}  // namespace headrace::compat::importer
