// cache() in memory. The cache is only an optimisation: a chunk that is missing, because memory ran
// out or the lane moved to another worker, is computed again from pass 0 of the input. Randomness
// is keyed, so it comes out the same.
#include <deque>

#include "headrace/compat/tf_data/importer/builders.h"
#include "headrace/compat/tf_data/importer/replayable_input.h"

namespace headrace::compat::importer {
namespace {

constexpr uint64_t kNestedWordsMax = 1 << 22;

// Saves a position with its length, so that it can be read back without restoring a cursor.
void SaveNested(const Position& nested, Position& position) {
  position.push_back(nested.size());
  position.insert(position.end(), nested.begin(), nested.end());
}

StatusOr<Position> TakeNested(PositionReader& position) {
  const uint64_t size = position.Next();
  if (size > kNestedWordsMax) return PositionMismatch();
  Position nested(size);
  for (uint64_t& word : nested) word = position.Next();
  return nested;
}

struct Chunk {
  Samples samples;  // None at the end.
  Position after;   // The input's position after these samples.
};

using ChunkPtr = std::shared_ptr<const Chunk>;

// The input's first chunks, as many as fit in the runtime's budget.
class ChunkStore {
 public:
  explicit ChunkStore(Runtime& runtime) : runtime_(runtime) {}
  ChunkStore(const ChunkStore&) = delete;
  ChunkStore& operator=(const ChunkStore&) = delete;
  ~ChunkStore() { runtime_.ReleaseCacheBytes(bytes_); }

  ChunkPtr Find(uint64_t number) const {
    return number < chunks_.size() ? chunks_[number] : nullptr;
  }

  void Offer(uint64_t number, const ChunkPtr& chunk) {
    if (number != chunks_.size()) return;
    uint64_t bytes = chunk->after.size() * sizeof(uint64_t);
    for (const Sample& sample : chunk->samples) bytes += sizeof sample + sample.value.ByteSize();
    if (!runtime_.ReserveCacheBytes(bytes)) return;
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
  CacheCursor(const CursorFactory& open, ChunkStore& store, Part& part, uint64_t pass)
      : open_(open), store_(store), part_(part), pass_(pass) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    HR_RETURN_IF_ERROR(part_.Poll(context, count));
    for (; count > 0; --count) {
      if (!chunk_) HR_RETURN_IF_ERROR(Load(context));
      if (chunk_->samples.empty()) break;
      Sample& sample = out.emplace_back(chunk_->samples[taken_]);
      sample.key = MixKey(sample.key, pass_);  // So that later randomness differs between passes.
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
    return taken_ == 0 || taken_ < chunk_->samples.size() ? Status() : PositionMismatch();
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
  ChunkStore& store_;
  Part& part_;
  uint64_t pass_;
  CursorPtr input_;  // Null while the chunks come from the store.
  Position before_;  // The input's position before the current chunk.
  uint64_t number_ = 0;
  ChunkPtr chunk_;
  uint64_t taken_ = 0;
};

}  // namespace

StatusOr<BuiltDataset> BuildCache(const Dataset& dataset, Inputs& inputs, const Scope& scope) {
  if (!dataset.String(0).empty()) {
    return Error(StatusCode::kUnimplemented, "cache() in a file is not supported");
  }
  BuiltDataset built = std::move(inputs[0]);
  built.open = [input = std::move(built.open),
                store = std::make_shared<ChunkStore>(scope.part->runtime),
                part = scope.part](uint32_t, uint64_t pass) {
    return std::make_unique<CacheCursor>(input, *store, *part, pass);
  };
  built.rotates = false;
  return built;
}

}  // namespace headrace::compat::importer
