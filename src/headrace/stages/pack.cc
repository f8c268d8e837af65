// pack: rows of one length, each with the fields of several samples. Here the samples are laid end
// to end and cut where a row is full; pack_whole.cc keeps them whole.
#include <algorithm>
#include <optional>
#include <utility>

#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/held_marks.h"
#include "headrace/stages/pack_whole.h"
#include "headrace/stages/packer.h"

namespace headrace {
namespace {

// Samples are read in chunks, so that the stages before can work on many at once. The chunks grow
// from one sample to kReadChunk, or to about this many bytes.
constexpr uint64_t kPackChunkBytes = 256 << 10;
// In a position's first number. Without it, the chunk is one sample.
constexpr uint64_t kHasChunk = uint64_t{1} << 63;

class PackCursor final : public StageCursor {
 public:
  PackCursor(CursorPtr input, const Packing& packing)
      : StageCursor(std::move(input)), layout_(packing.layout), packer_(packing) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    std::vector<Segment> segments;
    for (; count > 0; --count) {
      HR_RETURN_IF_ERROR(context.Check());
      segments.clear();
      earlier_chunks_.clear();
      for (int64_t room = layout_.length;
           room > 0 && std::ssize(segments) < layout_.segments_max();) {
        HR_RETURN_IF_ERROR(FindTokens(context));
        if (chunk_.empty()) break;
        const int64_t tokens = std::min(room, chunk_[current_].length() - taken_);
        segments.push_back({&chunk_[current_], taken_, tokens});
        taken_ += tokens;
        room -= tokens;
      }
      if (segments.empty()) break;
      HR_ASSIGN_OR_RETURN(out.emplace_back(), packer_.MakeRow(segments, context));
    }
    earlier_chunks_.clear();
    return {};
  }

  void Mark(LaneMarks& marks) const override {
    const bool is_used_up =
        chunk_.empty() || (current_ + 1 == chunk_.size() && taken_ == chunk_.back().length());
    is_used_up ? input().Mark(marks) : marks_.MarkAfter(current_ + 1, marks);
  }

  // The tokens taken from the current sample, its digest, the chunk's size and the sample's place
  // in it, and the input's position before the chunk. None of it depends on the rows' length.
  void Save(Position& position) const override {
    if (chunk_.empty()) {
      position.insert(position.end(), {0, 0});
      return input().Save(position);
    }
    position.push_back(static_cast<uint64_t>(taken_) | (asked_ > 1 ? kHasChunk : 0));
    position.push_back(chunk_[current_].digest());
    if (asked_ > 1) position.insert(position.end(), {asked_, current_});
    position.insert(position.end(), before_chunk_.begin(), before_chunk_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t first = position.Next();
    const uint64_t taken = first & ~kHasChunk;
    const uint64_t digest = position.Next();
    const uint64_t asked = first == taken ? 1 : position.Next();
    const uint64_t current = first == taken ? 0 : position.Next();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    if (taken == 0) return {};
    HR_RETURN_IF_ERROR(ReadChunk(std::clamp<uint64_t>(asked, 1, kReadChunk), context));
    if (current >= chunk_.size()) HR_RETURN_IF_ERROR(error_);
    if (current >= chunk_.size() || chunk_[current].digest() != digest ||
        std::cmp_greater(taken, chunk_[current].length())) {
      return DataError(kPackName,
                       ": the sample that was being packed differs when read again; the ",
                       "data must be unchanged, and earlier stages deterministic");
    }
    current_ = current;
    taken_ = static_cast<int64_t>(taken);
    return {};
  }

 private:
  // Afterwards the current document has tokens left or, at the input's end, the chunk is empty.
  Status FindTokens(const Context& context) {
    while (chunk_.empty() || taken_ == chunk_[current_].length()) {
      if (current_ + 1 < chunk_.size()) {
        ++current_;
        taken_ = 0;
        continue;
      }
      HR_RETURN_IF_ERROR(error_);
      HR_RETURN_IF_ERROR(ReadChunk(NextChunkSize(), context));
      if (chunk_.empty()) return error_;
    }
    return {};
  }

  uint64_t NextChunkSize() const {
    if (chunk_.empty()) return 1;
    uint64_t bytes = 0;
    for (const Document& document : chunk_) bytes += document.ByteSize();
    return std::min({kReadChunk, 8 * asked_, kPackChunkBytes * chunk_.size() / bytes + 1});
  }

  Status ReadChunk(uint64_t count, const Context& context) {
    const auto has_tokens = [](const Document& document) { return document.length() > 0; };
    if (std::ranges::any_of(chunk_, has_tokens)) earlier_chunks_.push_back(std::move(chunk_));
    chunk_.clear();
    before_chunk_.clear();
    input().Save(before_chunk_);
    asked_ = count;
    current_ = 0;
    taken_ = 0;
    Samples samples;
    marks_.Start();
    HR_RETURN_IF_ERROR(input().Read(count, samples, context));
    marks_.Add(samples.size());
    chunk_.reserve(samples.size());
    for (Sample& sample : samples) {
      StatusOr<Document> document = packer_.Accept(sample, context);
      if (!document.ok()) {
        error_ = document.status();
        break;
      }
      chunk_.push_back(*std::move(document));
    }
    return {};
  }

  const PackLayout& layout_;
  Packer packer_;
  // Kept until the next has come, also when it is used up, so that their samples are compared
  // wherever rows end and lanes resume.
  std::vector<Document> chunk_;
  Status error_;  // Of the sample after those. It comes once their rows have been given.
  std::vector<std::vector<Document>> earlier_chunks_;  // The row being filled has parts of them.
  Position before_chunk_;
  HeldMarks marks_{input()};
  uint64_t asked_ = 0;  // Of the input, which gives fewer samples at its end.
  uint64_t current_ = 0;
  int64_t taken_ = 0;  // Of the current document's tokens. Between reads, at least one.
};

bool KeepsWhole(const v1::Stage::Pack& pack) { return pack.has_split() && !pack.split(); }

Status CheckPack(const v1::Stage& stage) {
  HR_RETURN_IF_ERROR(PackLayout::From(stage.pack()).status());
  return KeepsWhole(stage.pack()) ? CheckWholePack(stage.pack()) : Status();
}

Effect PackEffect(const v1::Stage& stage) {
  if (KeepsWhole(stage.pack())) return WholePackEffect(stage.pack());
  return effect::Join{.length = static_cast<uint64_t>(stage.pack().length())};
}

StatusOr<CursorFactory> MakePack(CursorFactory input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(Packing packing, Packing::From(setup));
  if (KeepsWhole(setup.stage.pack())) return PackWhole(std::move(input), std::move(packing), setup);
  return WrapCursor<PackCursor>(std::move(input), std::move(packing));
}

const bool kPackRegistered = RegisterStage(v1::Stage::kPack, {
                                                                 .name = kPackName,
                                                                 .check = CheckPack,
                                                                 .effect = PackEffect,
                                                                 .random_access = std::nullopt,
                                                                 .cursor = MakePack,
                                                             });

}  // namespace
}  // namespace headrace
