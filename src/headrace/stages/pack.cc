// pack: rows of one length, each with the fields of several samples. Here the samples are laid end
// to end and cut where a row is full; pack_whole.cc keeps them whole.
#include <algorithm>
#include <optional>
#include <utility>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/held_marks.h"
#include "headrace/pipeline/reach.h"
#include "headrace/pipeline/value_digest.h"
#include "headrace/stages/pack_whole.h"
#include "headrace/stages/packer.h"

namespace headrace {
namespace {

// Samples are read in chunks, so that the stages before can work on many at once. The chunks grow
// from one sample to kReadChunk, or to about this many bytes.
constexpr uint64_t kPackChunkBytes = 256 << 10;
// In a position's first number. Without it, the chunk is one sample.
constexpr uint64_t kHasChunk = uint64_t{1} << 63;
// Likewise. It is set if the samples have turns, and come straight from the source.
constexpr uint64_t kHasTurn = uint64_t{1} << 62;
// Likewise. It is set if the position has a DocumentCut, which those of plan version 1 never do.
constexpr uint64_t kHasCut = uint64_t{1} << 61;
// How many tokens on each side of a cut are compared, and how far it is looked for.
constexpr uint64_t kCutTokensMax = 1024;

// Of the first field's tokens from `begin` to `end`.
uint32_t DigestOfTokens(const Document& document, uint64_t begin, uint64_t end) {
  const std::string_view bytes = document.arrays[0].data().view();
  const size_t step = bytes.size() / std::max<int64_t>(document.length(), 1);
  return static_cast<uint32_t>(Fold(0, bytes.substr(begin * step, (end - begin) * step)));
}

// Where rows have cut a document. It finds that place again when a map has changed the length.
struct DocumentCut {
  static DocumentCut Of(const Document& document, uint64_t taken) {
    const uint64_t length = document.length();
    return {taken, length, DigestOfTokens(document, taken - std::min(taken, kCutTokensMax), taken),
            DigestOfTokens(document, taken, std::min(length, taken + kCutTokensMax))};
  }

  // How many of the document's tokens count as taken. If that cannot be told, none, so that none
  // is lost.
  uint64_t FindIn(const Document& document) const {
    const uint64_t now = document.length();
    if (taken >= length) return now;
    if (now == length) return taken;
    const uint64_t rest = length - taken;
    const auto follows_taken = [&](uint64_t at) {
      return DigestOfTokens(document, at - std::min(taken, kCutTokensMax), at) == before;
    };
    const auto begins_rest = [&](uint64_t at) {
      return DigestOfTokens(document, at, at + std::min(rest, kCutTokensMax)) == after;
    };
    for (uint64_t at = taken; rest <= now && at <= std::min(now - rest, taken + kCutTokensMax);
         ++at) {
      if (follows_taken(at) && begins_rest(at)) return at;
    }
    const bool has_same_start = taken <= now && follows_taken(taken);
    const bool has_same_end = rest <= now && begins_rest(now - rest);
    if (has_same_end) return has_same_start ? std::min(taken, now - rest) : now - rest;
    return has_same_start ? taken : 0;
  }

  uint64_t taken = 0;
  uint64_t length = 0;
  uint32_t before = 0;  // Digests of the tokens on each side.
  uint32_t after = 0;
};

class PackCursor final : public StageCursor {
 public:
  PackCursor(CursorPtr input, const Packing& packing, bool follows_source,
             const std::shared_ptr<const PlannedCourse>& course)
      : StageCursor(std::move(input)),
        layout_(packing.layout),
        packer_(packing),
        follows_source_(follows_source),
        course_(course.get()) {}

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

  void FindReach(Reach& reach) const override {
    if (HasTurn()) {
      const Document& document = chunk_[current_];
      reach.is_of_pack = true;
      reach.count = document.origin.turn;
      reach.key = document.digest();
      reach.tokens = taken_ < document.length() ? taken_ : 0;
    }
    input().FindReach(reach);
  }

  // The tokens taken from the current sample, its digest, the chunk's size, the sample's place in
  // it, its turn and key, its cut, and the input's position before the chunk. None of it depends
  // on the rows' length.
  void Save(Position& position) const override {
    if (chunk_.empty()) {
      position.insert(position.end(), {0, 0});
      return input().Save(position);
    }
    position.push_back(static_cast<uint64_t>(taken_) | (asked_ > 1 ? kHasChunk : 0) |
                       (HasTurn() ? kHasTurn : 0) | (HasCut() ? kHasCut : 0));
    position.push_back(chunk_[current_].digest());
    if (asked_ > 1) position.insert(position.end(), {asked_, current_});
    if (HasTurn())
      position.insert(position.end(), {chunk_[current_].origin.turn, chunk_[current_].key});
    if (HasCut()) {
      const DocumentCut cut = DocumentCut::Of(chunk_[current_], taken_);
      position.insert(position.end(), {cut.length, uint64_t{cut.before} << 32 | cut.after});
    }
    position.insert(position.end(), before_chunk_.begin(), before_chunk_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t first = position.Next();
    const uint64_t taken = first & ~(kHasChunk | kHasTurn | kHasCut);
    const uint64_t digest = position.Next();
    const uint64_t asked = (first & kHasChunk) != 0 ? position.Next() : 1;
    const uint64_t current = (first & kHasChunk) != 0 ? position.Next() : 0;
    const uint64_t turn = (first & kHasTurn) != 0 ? position.Next() : 0;
    const uint64_t key = turn > 0 ? position.Next() : 0;
    const bool has_cut = (first & kHasCut) != 0;
    const uint64_t length = has_cut ? position.Next() : 0;
    const uint64_t sides = has_cut ? position.Next() : 0;
    const DocumentCut cut{taken, length, static_cast<uint32_t>(sides >> 32),
                          static_cast<uint32_t>(sides)};
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    if (taken == 0 && !has_cut) return {};
    HR_RETURN_IF_ERROR(ReadChunk(std::clamp<uint64_t>(asked, 1, kReadChunk), context));
    if (course_ && turn > 0) return FindPlace(turn, key, cut, context);
    if (current >= chunk_.size()) HR_RETURN_IF_ERROR(error_);
    if (course_ && has_cut && current < chunk_.size() &&
        MixKey(chunk_[current].key, length) == digest) {
      current_ = current;
      taken_ = static_cast<int64_t>(cut.FindIn(chunk_[current]));
      return {};
    }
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
  bool HasTurn() const { return follows_source_ && HasCut(); }

  bool HasCut() const { return !chunk_.empty() && chunk_[current_].origin.turn > 0; }

  // After a change of course, the chunk lacks the documents of dropped inputs, and a new map may
  // have given the others another length.
  Status FindPlace(uint64_t turn, uint64_t key, const DocumentCut& cut, const Context& context) {
    while (!chunk_.empty()) {
      for (; current_ < chunk_.size(); ++current_) {
        const Document& document = chunk_[current_];
        if (document.origin.turn > turn) {
          taken_ = TokensGivenBefore(document);
          return {};
        }
        if (document.key != key) continue;
        taken_ = static_cast<int64_t>(cut.FindIn(document));
        return {};
      }
      HR_RETURN_IF_ERROR(error_);
      HR_RETURN_IF_ERROR(ReadChunk(1, context));
    }
    return error_;
  }

  // Those that were packed before its input was dropped, if it has come back since with the same
  // length.
  int64_t TokensGivenBefore(const Document& document) const {
    if (!course_) return 0;
    const auto begun = course_->begun_documents.find(document.digest());
    if (begun == course_->begun_documents.end()) return 0;
    return static_cast<int64_t>(std::min<uint64_t>(begun->second, document.length()));
  }

  // Afterwards the current document has tokens left or, at the input's end, the chunk is empty.
  Status FindTokens(const Context& context) {
    while (chunk_.empty() || taken_ == chunk_[current_].length()) {
      if (current_ + 1 < chunk_.size()) {
        taken_ = TokensGivenBefore(chunk_[++current_]);
        continue;
      }
      HR_RETURN_IF_ERROR(error_);
      HR_RETURN_IF_ERROR(ReadChunk(NextChunkSize(), context));
      if (chunk_.empty()) return error_;
      taken_ = TokensGivenBefore(chunk_[0]);
    }
    return {};
  }

  uint64_t NextChunkSize() const {
    if (chunk_.empty()) return 1;
    uint64_t bytes = 0;
    for (const Document& document : chunk_) bytes += document.ByteSize();
    // It ends with a range of indices, so that it seldom has samples of two passes.
    const uint64_t in_range = kReadChunk - chunk_.back().origin.turn % kReadChunk;
    return std::min({in_range, 8 * asked_, kPackChunkBytes * chunk_.size() / bytes + 1});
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
  bool follows_source_;
  const PlannedCourse* course_;  // Null unless the course has changed.
  // Kept until the next has come, also when it is used up, so that their samples are compared
  // wherever rows end and lanes resume.
  std::vector<Document> chunk_;
  Status error_;  // Of the sample after those. It comes once their rows have been given.
  std::vector<std::vector<Document>> earlier_chunks_;  // The row being filled has parts of them.
  Position before_chunk_;
  HeldMarks marks_{input()};
  uint64_t asked_ = 0;  // Of the input, which gives fewer samples at its end.
  uint64_t current_ = 0;
  int64_t taken_ = 0;  // Of the current document's tokens. After a read, at least one.
};

bool KeepsWhole(const v1::Stage::Pack& pack) { return pack.has_split() && !pack.split(); }

Status CheckPack(const v1::Stage& stage) {
  HR_RETURN_IF_ERROR(PackLayout::From(stage.pack()).status());
  return KeepsWhole(stage.pack()) ? CheckWholePack(stage.pack()) : Status();
}

Effect PackEffect(const v1::Stage& stage) {
  if (KeepsWhole(stage.pack())) return WholePackEffect(stage.pack());
  return effect::Join{.finds_its_place = true,
                      .length = static_cast<uint64_t>(stage.pack().length())};
}

StatusOr<CursorFactory> MakePack(CursorFactory input, StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(Packing packing, Packing::From(setup));
  if (KeepsWhole(setup.stage.pack())) return PackWhole(std::move(input), std::move(packing), setup);
  return WrapCursor<PackCursor>(std::move(input), std::move(packing), setup.follows_source,
                                setup.course);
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
