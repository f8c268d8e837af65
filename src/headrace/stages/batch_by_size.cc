// batch_by_size: padded batches whose cost, the rows times the longest length, fits a budget.
//
// A window is sorted by length and cut into as few rounds as the budget allows. A round is one
// batch for each coordinated rank, or else one batch. The cuts are made for the lowest cost that
// needs no more batches, so no batch is a small leftover. Batches of similar cost share a round,
// and the rounds come in a random order, which follows from the window's samples alone.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/strings/str_format.h"
#include "headrace/stages/long_samples.h"
#include "headrace/stages/window_batcher.h"

namespace headrace {
namespace {

constexpr char kBySizeName[] = "batch_by_size";
// The planner gives a lane at least a few times this many samples for each rank.
constexpr uint64_t kTypicalRows = 128;

struct SizedBatching {
  WindowBatching batching;
  Batcher batcher;  // Its size is the most rows.
  double budget = 1;
  double multiple = 1;
  v1::Stage::TooLong too_long;
  size_t skip_counter = 0;
};

// Cuts lengths that are positive and sorted, the longest first, into batches.
struct BatchCutter {
  // Each batch's rows. The first `early` batches may cost `high`, and the others `low`.
  std::vector<size_t> Cut(double low, double high = 0, size_t early = 0) const {
    std::vector<size_t> batches;
    for (size_t first = 0; first < lengths.size(); first += batches.back()) {
      const double limit = batches.size() < early ? high : low;
      const auto most = static_cast<double>(std::min<size_t>(rows_max, lengths.size() - first));
      // The quotient may be rounded either way, and it is the product that counts.
      double rows = std::min(most, std::floor(limit / lengths[first]) + 1);
      while (rows > 1 && rows * lengths[first] > limit) --rows;
      batches.push_back(static_cast<size_t>(rows));
    }
    return batches;
  }

  // Whole rounds, unless there are too few lengths for that.
  std::vector<size_t> CutEvenly(double budget, uint32_t round_size) const {
    constexpr int kHalvings = 48;
    const size_t count = DivideUp(Cut(budget).size(), round_size) * round_size;
    if (lengths.size() <= count) return Cut(0);
    double low = 0;  // It needs too many batches, and `high` does not.
    double high = budget;
    for (int i = 0; i < kHalvings; ++i) {
      const double middle = low + (high - low) / 2;
      (Cut(middle).size() > count ? low : high) = middle;
    }
    // The two differ by a row at most, so each early batch spares one batch at most.
    size_t too_few = 0;
    size_t early = count;
    while (too_few + 1 < early) {
      const size_t middle = (too_few + early) / 2;
      (Cut(low, high, middle).size() > count ? too_few : early) = middle;
    }
    return Cut(low, high, early);
  }

  std::span<const double> lengths;
  uint64_t rows_max;
};

class BySizeCursor final : public WindowBatchCursor {
 public:
  BySizeCursor(CursorPtr input, const SizedBatching& settings)
      : WindowBatchCursor(std::move(input), settings.batching), settings_(settings) {}

 private:
  struct Measured {
    Sample sample;
    double length = 0;
  };
  struct Costed {
    Samples rows;
    double cost = 0;
  };

  Status Add(Sample sample, SampleLength length, const Context& context) override {
    const double padded = length.is_integer
                              ? std::ceil(length.value / settings_.multiple) * settings_.multiple
                              : length.value;
    const bool drops = settings_.too_long.drops_long();
    if (drops) CountSeen(settings_.skip_counter, 1, context);
    if (padded > settings_.budget && settings_.too_long.policy() != v1::Stage::TooLong::ALONE) {
      const DescribeLong describe = [&] {
        return absl::StrFormat("%s: its %s is %.15g, but the budget is %.15g",
                               settings_.batching.describer.Describe(sample),
                               padded > length.value ? "padded length" : "length", padded,
                               settings_.budget);
      };
      if (drops) return CountDropped(settings_.skip_counter, describe, context);
      return DataError(kBySizeName, " failed on ", describe(),
                       R"(; pass too_long="alone" or "drop", or a greater budget)");
    }
    // An empty sample counts as so short that the limit on rows comes first.
    held_.push_back({std::move(sample), std::max(padded, settings_.budget / (2 * kBatchSizeMax))});
    total_ += padded;
    return {};
  }

  // A window that held less than one round would leave every batch short.
  bool NeedsMore() const override {
    const uint32_t round_size = settings_.batching.round_size;
    return total_ < settings_.budget * round_size &&
           held_.size() < settings_.batcher.size * round_size;
  }

  void Flush() override {
    uint64_t digest = 0;
    for (const Measured& each : held_) digest = MixKey(digest, each.sample.key);
    std::vector<Costed> batches = CutIntoBatches();
    std::ranges::stable_sort(batches, std::greater(), &Costed::cost);
    const uint32_t round_size = settings_.batching.round_size;
    const size_t rounds = DivideUp(batches.size(), round_size);
    for (size_t i = 0; i < rounds; ++i) {
      const size_t first = Permute(i, rounds, digest) * round_size;
      const size_t count = std::min<size_t>(round_size, batches.size() - first);
      std::vector<Samples> round(round_size);
      for (size_t rank = 0; rank < count; ++rank) {
        round[rank] = std::move(batches[first + Permute(rank, count, MixKey(digest, i))].rows);
      }
      Release(settings_.batcher, std::move(round));
    }
  }

  std::vector<Costed> CutIntoBatches() {
    std::vector<Measured> held = std::exchange(held_, {});
    total_ = 0;
    // Samples are large, so it is pointers to them that are sorted.
    std::vector<Measured*> sorted(held.size());
    std::ranges::transform(held, sorted.begin(), [](Measured& each) { return &each; });
    std::ranges::stable_sort(sorted, std::greater(), &Measured::length);
    std::vector<double> lengths(sorted.size());
    std::ranges::transform(sorted, lengths.begin(), &Measured::length);

    std::vector<Costed> batches;
    size_t next = 0;
    const BatchCutter cutter{lengths, settings_.batcher.size};
    for (const size_t rows : cutter.CutEvenly(settings_.budget, settings_.batching.round_size)) {
      Costed& batch = batches.emplace_back();
      batch.cost = static_cast<double>(rows) * lengths[next];
      while (batch.rows.size() < rows) batch.rows.push_back(std::move(sorted[next++]->sample));
    }
    return batches;
  }

  const SizedBatching& settings_;
  std::vector<Measured> held_;
  double total_ = 0;  // Of their lengths.
};

uint64_t RowsMax(const v1::Stage::BatchBySize& sized) {
  return sized.has_max_rows() ? sized.max_rows() : kBatchSizeMax;
}

Status CheckBySize(const v1::Stage& stage) {
  const v1::Stage::BatchBySize& sized = stage.batch_by_size();
  if (!(sized.budget() >= 1e-9 && sized.budget() <= 1e18)) {
    return InvalidArgument("budget must be positive, from 1e-9 to 1e18, not ", sized.budget());
  }
  if (sized.has_max_rows()) {
    HR_RETURN_IF_ERROR(CheckRange("max_rows", sized.max_rows(), 1, kBatchSizeMax));
  }
  if (sized.has_multiple()) {
    HR_RETURN_IF_ERROR(CheckRange("pad_to_multiple", sized.multiple(), 1, kPadLengthMax));
  }
  if (sized.batch().remainder() != v1::Stage::Batch::KEEP) {
    return InvalidArgument("its batches have no fixed size, and so no remainder");
  }
  HR_RETURN_IF_ERROR(Batcher::Check(sized.batch()));
  return Window::From(sized.window()).Check();
}

Effect BySizeEffect(const v1::Stage& stage) {
  const v1::Stage::BatchBySize& sized = stage.batch_by_size();
  return effect::Batch{.size = RowsMax(sized),
                       .stacks = !sized.batch().has_collate(),
                       .window = sized.window().window_samples(),
                       .bucket_rows = kTypicalRows,
                       .drops_long = sized.too_long().drops_long()};
}

StatusOr<CursorFactory> MakeBySize(CursorFactory input, StageSetup& setup) {
  const v1::Stage::BatchBySize& sized = setup.stage.batch_by_size();
  HR_ASSIGN_OR_RETURN(WindowBatching batching, WindowBatching::From(sized, setup));
  batching.takes_floats = true;
  HR_ASSIGN_OR_RETURN(Batcher batcher, Batcher::From(sized.batch(), setup));
  batcher.size = RowsMax(sized);
  const auto multiple = static_cast<double>(std::max<int64_t>(sized.multiple(), 1));
  return WrapCursor<BySizeCursor>(
      std::move(input), SizedBatching{std::move(batching), std::move(batcher), sized.budget(),
                                      multiple, sized.too_long(), setup.skip_counter});
}

const bool kBySizeRegistered =
    RegisterStage(v1::Stage::kBatchBySize, {
                                               .name = kBySizeName,
                                               .check = CheckBySize,
                                               .effect = BySizeEffect,
                                               .random_access = std::nullopt,
                                               .cursor = MakeBySize,
                                           });

}  // namespace
}  // namespace headrace
