// shuffle(), as a sliding buffer. With a seed the order is TensorFlow's, because users split their
// data by it, so the use of the generator and the buffer's layout must stay as they are.
#include <algorithm>
#include <deque>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/replayable_input.h"
#include "headrace/ops/philox.h"

namespace headrace::compat::importer {
namespace {

constexpr uint64_t kBufferBytesMax = uint64_t{1} << 30;

struct ShuffleSettings {
  // The generator for one pass.
  ops::Philox Generator(uint64_t pass, const Context& context) const {
    if (!reshuffles) pass = 0;
    if (seed == 0 && stream == 0) return {context.Key(MixKey(part, pass), stage), 0};
    ops::Philox seeds(seed + Scramble(part), __uint128_t{stream} << 64);
    if (!reshuffles) return seeds;
    seeds = seeds.AtWord(2 * pass);
    const uint64_t key = seeds.Next();
    return {key, __uint128_t{seeds.Next()} << 64};
  }

  uint64_t size = 0;
  uint64_t seed = 0;
  uint64_t stream = 0;
  uint64_t stage = 0;
  uint32_t part = 0;
  bool reshuffles = true;
  bool must_be_exact = false;  // Whether an order other than TensorFlow's is an error.
};

// The position holds no buffer. Restore rebuilds it by repeating the draws, from the oldest sample
// that was still in it. Earlier samples are not read again: blanks take their slots, and have all
// been drawn by the end. This works because the slot that is drawn depends only on counts. To keep
// that true, a buffer that reaches its limit in bytes is drained before it is filled again.
class ShuffleCursor final : public Cursor {
 public:
  ShuffleCursor(CursorPtr input, const ShuffleSettings& settings, uint64_t pass)
      : input_(std::move(input), {std::min(settings.size, kChunk.samples_max), kChunk.bytes_max}),
        settings_(settings),
        pass_(pass) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count) {
      HR_RETURN_IF_ERROR(Fill(context));
      if (buffer_.empty()) break;
      out.push_back(Draw(context));
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {drawn_, first_, is_draining_ ? 1U : 0U, digest_});
    input_.Save(buffer_.empty() ? nullptr : marks_.front().lock().get(), position);
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t drawn = position.Next();
    first_ = position.Next();
    is_draining_ = position.Next() != 0;
    const uint64_t digest = position.Next();
    HR_RETURN_IF_ERROR(input_.Restore(position, context, [&](ReplayableInput::Item item) {
      if (item.number < first_) return Status();
      if (buffer_.empty()) {
        buffer_.resize(std::min(item.number - first_, settings_.size));
        drawn_ = item.number - buffer_.size();
      }
      if (buffer_.size() == settings_.size) Draw(context);
      Hold(std::move(item));
      return Status();
    }));
    while (drawn_ < drawn && !buffer_.empty()) Draw(context);
    if (buffer_.empty()) drawn_ = drawn;
    const bool has_blanks = !std::ranges::all_of(buffer_, [](auto& item) { return !!item.mark; });
    return drawn_ != drawn || digest_ != digest || has_blanks ? WindowDiffers("shuffle") : Status();
  }

 private:
  Status Fill(const Context& context) {
    if (buffer_.empty()) {
      first_ = drawn_;
      is_draining_ = false;
    }
    while (!is_draining_ && buffer_.size() < settings_.size) {
      HR_ASSIGN_OR_RETURN(std::optional<ReplayableInput::Item> item, input_.Next(context));
      if (!item) break;
      Hold(*std::move(item));
      is_draining_ = bytes_ >= kBufferBytesMax;
    }
    if (!is_draining_ || !settings_.must_be_exact) return {};
    return Error(StatusCode::kResourceExhausted, "shuffle() may hold ", kBufferBytesMax,
                 " bytes, so the take(), skip() or shard() after it would not pick the elements ",
                 "that TensorFlow does; shuffle before the data is decoded, or lower buffer_size");
  }

  void Hold(ReplayableInput::Item item) {
    if (marks_.empty() || marks_.back().lock() != item.mark) marks_.push_back(item.mark);
    bytes_ += item.sample.value.ByteSize();
    digest_ += item.sample.key;
    buffer_.push_back(std::move(item));
    ForgetMarks();
  }

  // As in TensorFlow, the buffer's first sample moves into the slot of the one that is drawn.
  Sample Draw(const Context& context) {
    if (!random_) random_ = settings_.Generator(pass_, context).AtWord(drawn_);
    ++drawn_;
    const size_t slot = random_->Next() % buffer_.size();
    if (slot > 0) std::swap(buffer_.front(), buffer_[slot]);
    Sample sample = std::move(buffer_.front().sample);
    if (buffer_.front().mark) bytes_ -= sample.value.ByteSize();
    digest_ -= sample.key;
    buffer_.pop_front();
    ForgetMarks();
    return sample;
  }

  void ForgetMarks() {
    while (!marks_.empty() && marks_.front().expired()) marks_.pop_front();
  }

  ReplayableInput input_;
  const ShuffleSettings& settings_;
  uint64_t pass_;
  std::optional<ops::Philox> random_;
  std::deque<ReplayableInput::Item> buffer_;                      // A blank has no mark.
  std::deque<std::weak_ptr<const ReplayableInput::Mark>> marks_;  // From the oldest that is in use.
  uint64_t drawn_ = 0;
  uint64_t first_ = 0;  // The number of the first sample since the buffer was last empty.
  uint64_t bytes_ = 0;
  uint64_t digest_ = 0;  // The sum of the keys in the buffer.
  bool is_draining_ = false;
};

}  // namespace

StatusOr<BuiltDataset> BuildShuffle(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  const int64_t size = dataset.Int(0);
  if (size <= 0 && size != kUnknown) return InvalidArgument("buffer_size must be positive");
  // Parts that hold neighbouring elements must not give them in the same order.
  ShuffleSettings settings{.size = static_cast<uint64_t>(size),
                           .stage = scope.stage,
                           .part = scope.shard_by == ShardBy::kNone ? 0 : scope.part->index,
                           .reshuffles = dataset.Flag("reshuffle_each_iteration", true)};
  if (dataset.args.size() == 3) {
    settings.seed = dataset.Int(1);
    settings.stream = dataset.Int(2);
  }
  settings.must_be_exact =
      scope.is_sliced && !settings.reshuffles && (settings.seed != 0 || settings.stream != 0);
  return BuiltDataset{[input = std::move(inputs[0].open), settings](uint32_t lane, uint64_t pass) {
                        return std::make_unique<ShuffleCursor>(input(lane, pass), settings, pass);
                      },
                      inputs[0].cardinality};
}

}  // namespace headrace::compat::importer
