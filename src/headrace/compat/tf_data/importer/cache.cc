// cache() in memory. Every pass reads the input's first, whose randomness is keyed. So whatever is
// not held, past the budget or after a lane has moved, is computed again and comes out the same.
#include <deque>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/replayer.h"

namespace headrace::compat::importer {
namespace {

constexpr uint64_t kNestedWordsMax = 1 << 22;

// A position within another, which can be kept without being restored.
void SaveNested(const Position& nested, Position& position) {
  position.push_back(nested.size());
  position.insert(position.end(), nested.begin(), nested.end());
}

StatusOr<Position> TakeNested(PositionReader& position) {
  const uint64_t size = position.Next();
  if (size > kNestedWordsMax) return PositionMisfit();
  Position nested(size);
  for (uint64_t& word : nested) word = position.Next();
  return nested;
}

struct Chunk {
  Samples samples;  // None at the end.
  Position after;   // The input's.
};

using ChunkPtr = std::shared_ptr<const Chunk>;

// The first chunks of the input.
class Store {
 public:
  explicit Store(Runtime& runtime) : runtime_(runtime) {}
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() { runtime_.ReturnCacheRoom(bytes_); }

  ChunkPtr Find(uint64_t number) const {
    return number < chunks_.size() ? chunks_[number] : nullptr;
  }

  void Offer(uint64_t number, const ChunkPtr& chunk) {
    if (number != chunks_.size()) return;
    uint64_t bytes = chunk->after.size() * sizeof(uint64_t);
    for (const Sample& sample : chunk->samples) bytes += sizeof sample + sample.value.ByteSize();
    if (!runtime_.TakeCacheRoom(bytes)) return;
    bytes_ += bytes;
    chunks_.push_back(chunk);
  }

 private:
  Runtime& runtime_;
  std::deque<ChunkPtr> chunks_;
  uint64_t bytes_ = 0;
};

class CacheCursor final : public Cursor {
 public:
  CacheCursor(const CursorFactory& open, Store& store, Part& part, uint64_t pass)
      : open_(open), store_(store), part_(part), pass_(pass) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    HR_RETURN_IF_ERROR(part_.Poll(context, count));
    for (; count > 0; --count) {
      if (!chunk_) HR_RETURN_IF_ERROR(Load(context));
      if (chunk_->samples.empty()) break;
      Sample& sample = out.emplace_back(chunk_->samples[taken_]);
      sample.key = MixKey(sample.key, pass_);  // What follows draws anew on each pass.
      if (++taken_ < chunk_->samples.size()) continue;
      before_ = chunk_->after;
      chunk_ = nullptr;
      taken_ = 0;
      ++number_;
    }
    return {};
  }

  void Save(Position& position) const override {
    position.insert(position.end(), {number_, taken_});
    SaveNested(before_, position);
  }

  Status Restore(PositionReader& position, const Context& /*context*/) override {
    number_ = position.Next();
    taken_ = position.Next();
    HR_ASSIGN_OR_RETURN(before_, TakeNested(position));
    return {};
  }

 private:
  Status Load(const Context& context) {
    chunk_ = store_.Find(number_);
    if (chunk_) {
      input_ = nullptr;
    } else {
      HR_ASSIGN_OR_RETURN(chunk_, Compute(context));
      store_.Offer(number_, chunk_);
    }
    return taken_ == 0 || taken_ < chunk_->samples.size() ? Status() : PositionMisfit();
  }

  StatusOr<ChunkPtr> Compute(const Context& context) {
    if (!input_) {
      input_ = open_(part_.index, 0);
      PositionReader words(before_);
      HR_RETURN_IF_ERROR(input_->Restore(words, context));
    }
    auto chunk = std::make_shared<Chunk>();
    HR_RETURN_IF_ERROR(ReadChunk(*input_, kChunk, chunk->samples, context).status());
    input_->Save(chunk->after);
    return chunk;
  }

  const CursorFactory& open_;
  Store& store_;
  Part& part_;
  uint64_t pass_;
  CursorPtr input_;  // Null while the store serves.
  Position before_;  // The input's, before the chunk.
  uint64_t number_ = 0;
  ChunkPtr chunk_;
  uint64_t taken_ = 0;
};

}  // namespace

StatusOr<Built> BuildCache(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  if (!dataset.String(0).empty()) {
    return Error(StatusCode::kUnimplemented, "cache() in a file is not supported");
  }
  Built built = std::move(inputs[0]);
  built.open = [input = std::move(built.open), store = std::make_shared<Store>(scope.part->runtime),
                part = scope.part](uint32_t, uint64_t pass) {
    return std::make_unique<CacheCursor>(input, *store, *part, pass);
  };
  built.rotates = false;
  return built;
}

}  // namespace headrace::compat::importer
