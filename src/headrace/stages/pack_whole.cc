// pack(split=False): reads a window of documents, puts them into as few rows as it can, and gives
// those in a random order. The order follows from the window's documents alone.
//
// A position has the window's extent, and how many rows were taken under which rules. So a lane
// can go on under other rules, such as another length: it makes the old rows again to learn which
// tokens are left, and packs those anew.
#include "headrace/stages/pack_whole.h"

#include <algorithm>
#include <utility>

#include "headrace/pipeline/course.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/pipeline/held_marks.h"
#include "headrace/stages/batcher.h"
#include "headrace/stages/bin_packing.h"
#include "headrace/stages/long_samples.h"

namespace headrace {
namespace {

constexpr uint64_t kPackWindowMax = 1 << 24;  // Documents, and also rows.
constexpr uint64_t kRuleChangesMax = 1024;    // In one window.
// A lane's last row is half empty on average. With two documents for each token of a row, that is
// under 1% of the lane unless a document has fewer than 25 tokens.
constexpr int64_t kLaneDocumentsMin = 2048;
constexpr int64_t kLaneDocumentsMax = 16'384;

// All that decides which rows a window's documents make. Positions hold these numbers.
struct RowRules {
  enum class TooLong : uint8_t { kError = 0, kSplit = 1, kTruncate = 2, kDrop = 3 };

  bool operator==(const RowRules&) const = default;

  int64_t length = 1;
  int64_t segments_max = 1;
  TooLong too_long = TooLong::kError;
};

struct WholePacking {
  Packing packing;
  RowRules rules;
  Window limits;
  uint64_t window_rows = 1;
  size_t skip_counter = 0;
  uint64_t changes = 0;  // Of the job's course.
};

class WholePackCursor final : public StageCursor {
 public:
  WholePackCursor(CursorPtr input, const WholePacking& settings)
      : StageCursor(std::move(input)), settings_(settings), packer_(settings.packing) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    while (count > 0) {
      HR_RETURN_IF_ERROR(context.Check());
      if (!has_rows()) {
        if (input_ended_) break;
        HR_RETURN_IF_ERROR(ReadWindow(context));
      } else if (phases_.back().rules != settings_.rules) {
        HR_RETURN_IF_ERROR(PlanRows(settings_.rules, context));
      } else {
        HR_ASSIGN_OR_RETURN(out.emplace_back(), TakeRow(context));
        --count;
      }
    }
    return {};
  }

  void Mark(LaneMarks& marks) const override {
    if (!has_rows()) return input().Mark(marks);
    marks_.MarkAfter(asked_ * phases_.back().taken / rows_.size(), marks);
  }

  // The samples asked for (zero between windows), their digest, the window's extent, the phases,
  // and the input's position before the window.
  void Save(Position& position) const override {
    if (!has_rows()) {
      position.push_back(0);
      return input().Save(position);
    }
    position.insert(position.end(), {asked_, digest_, extent_.Word(), phases_.size()});
    for (const auto& [rules, taken] : phases_) {
      position.insert(position.end(), {static_cast<uint64_t>(rules.length),
                                       static_cast<uint64_t>(rules.segments_max),
                                       static_cast<uint64_t>(rules.too_long), taken});
    }
    position.insert(position.end(), before_window_.begin(), before_window_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t asked = position.Next();
    if (asked == 0) return input().Restore(position, context);
    const uint64_t digest = position.Next();
    const WindowExtent extent = WindowExtent::FromWord(position.Next());
    HR_ASSIGN_OR_RETURN(const std::vector<Phase> phases, ReadPhases(position));
    if (asked > kPackWindowMax) return PositionMisfit();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    OpenWindow();
    const uint64_t count =
        extent.IsBefore(settings_.changes) ? std::min(asked, extent.samples) : asked;
    while (asked_ < count) {
      HR_RETURN_IF_ERROR(ReadDocuments(std::min(kReadChunk, count - asked_), context));
    }
    asked_ = asked;
    extent_ = extent;
    marks_.Add(asked_);
    if (digest != digest_) return WindowDiffers(kPackName);
    for (const auto& [rules, taken] : phases) {
      HR_RETURN_IF_ERROR(PlanRows(rules, context));
      if (taken >= rows_.size()) return WindowDiffers(kPackName);
      phases_.back().taken = taken;
    }
    return {};
  }

 private:
  // The rows that were taken under one set of rules. A window has one, unless the rules changed.
  struct Phase {
    RowRules rules;
    uint64_t taken = 0;
  };

  static Status PositionMisfit() { return InvalidArgument("the position does not fit pack"); }

  static StatusOr<std::vector<Phase>> ReadPhases(PositionReader& position) {
    const auto is_size = [](uint64_t size) { return size >= 1 && size <= uint64_t{kBatchSizeMax}; };
    const uint64_t count = position.Next();
    if (count == 0 || count > kRuleChangesMax) return PositionMisfit();
    std::vector<Phase> phases(count);
    for (Phase& phase : phases) {
      const uint64_t length = position.Next();
      const uint64_t segments = position.Next();
      const uint64_t too_long = position.Next();
      if (!is_size(length) || !is_size(segments) ||
          too_long > static_cast<uint64_t>(RowRules::TooLong::kDrop)) {
        return PositionMisfit();
      }
      phase = {{static_cast<int64_t>(length), static_cast<int64_t>(segments),
                static_cast<RowRules::TooLong>(too_long)},
               position.Next()};
    }
    return phases;
  }

  bool has_rows() const { return !phases_.empty() && phases_.back().taken < rows_.size(); }

  void OpenWindow() {
    before_window_.clear();
    input().Save(before_window_);
    marks_.Start();
    documents_.clear();
    phases_.clear();
    asked_ = bytes_ = tokens_ = digest_ = 0;
    extent_ = {.changes = settings_.changes};
  }

  Status ReadWindow(const Context& context) {
    OpenWindow();
    while (const uint64_t count = input_ended_ || ClosesEarly() ? 0 : CountToRead()) {
      HR_RETURN_IF_ERROR(ReadDocuments(count, context));
    }
    marks_.Add(asked_);
    if (settings_.rules.too_long == RowRules::TooLong::kDrop) {
      CountSeen(settings_.skip_counter, documents_.size(), context);
    }
    return PlanRows(settings_.rules, context);
  }

  // The rows of one pass come before those of the next, unless that would leave too few to fill
  // well.
  bool ClosesEarly() const {
    const uint64_t tokens_min = settings_.window_rows * settings_.rules.length / 8;
    return marks_.HasNewEnd() || (tokens_ > tokens_min && marks_.HasNewPass());
  }

  // Short documents fill every row but the last. So a window of those goes on to where that row is
  // nearly full too, and keeps an eighth of its limits for that.
  uint64_t CountToRead() const {
    const auto length = static_cast<uint64_t>(settings_.rules.length);
    const Window& limits = settings_.limits;
    const Window wanted{limits.samples_max, settings_.window_rows * length};  // Of tokens.
    const uint64_t mean = tokens_ / std::max<uint64_t>(documents_.size(), 1) + 1;
    const uint64_t room = limits.Room(asked_, bytes_);
    const uint64_t count = std::min(room, wanted.Room(asked_, tokens_));
    if (mean > length / 8 || tokens_ == 0) return count;
    if (count > 0 && limits.Room(asked_ + asked_ / 7, bytes_ + bytes_ / 7) > 0) return count;
    const uint64_t last_row = (tokens_ - 1) % length + 1;
    const uint64_t enough = length - length / 8;
    return last_row >= enough ? 0 : std::min(room, (enough - last_row) / mean / 2 + 1);
  }

  Status ReadDocuments(uint64_t count, const Context& context) {
    Samples samples;
    HR_RETURN_IF_ERROR(context.Check());
    HR_RETURN_IF_ERROR(input().Read(count, samples, context));
    asked_ += count;
    extent_.samples += samples.size();
    input_ended_ = samples.size() < count;
    for (Sample& sample : samples) {
      HR_ASSIGN_OR_RETURN(Document document, packer_.Accept(sample, context));
      if (document.length() == 0) continue;
      bytes_ += document.ByteSize();
      tokens_ += TokensKept(document.length());
      digest_ = MixKey(digest_, document.digest());
      documents_.push_back(std::move(document));
    }
    return {};
  }

  int64_t TokensKept(int64_t tokens) const {
    const RowRules& rules = settings_.rules;
    if (tokens <= rules.length || rules.too_long == RowRules::TooLong::kSplit) return tokens;
    return rules.too_long == RowRules::TooLong::kDrop ? 0 : rules.length;
  }

  // The tokens that no row has taken, with neighbouring parts of a document joined again.
  std::vector<Segment> SegmentsLeft() const {
    std::vector<Segment> left;
    if (phases_.empty()) {
      for (const Document& document : documents_) left.push_back({&document, 0, document.length()});
      return left;
    }
    Bin items;
    for (const Bin& row : std::span(rows_).subspan(phases_.back().taken)) {
      items.insert(items.end(), row.begin(), row.end());
    }
    std::ranges::sort(items);
    for (const uint32_t item : items) {
      const Segment& next = segments_[item];
      if (!left.empty() && left.back().document == next.document &&
          left.back().offset + left.back().count == next.offset) {
        left.back().count += next.count;
      } else {
        left.push_back(next);
      }
    }
    return left;
  }

  // Starts a phase.
  Status PlanRows(const RowRules& rules, const Context& context) {
    using enum RowRules::TooLong;
    const std::vector<Segment> left = SegmentsLeft();
    segments_.clear();
    for (const Segment& segment : left) {
      const auto [document, offset, count] = segment;
      // The rest of a document that has been split is split further, under any rules.
      const bool splits = rules.too_long == kSplit || count < document->length();
      if (count <= rules.length || (!splits && rules.too_long == kTruncate)) {
        segments_.push_back(segment);  // If it is too long, it is cut when its row is taken.
      } else if (splits) {
        for (int64_t done = 0; done < count; done += rules.length) {
          segments_.push_back({document, offset + done, std::min(rules.length, count - done)});
        }
      } else if (rules.too_long == kDrop) {
        HR_RETURN_IF_ERROR(
            CountDropped(settings_.skip_counter, DescribeLength(*document), context));
      } else {
        return DataError(kPackName, " failed on ", DescribeLength(*document)(),
                         R"(; pass too_long="split", "truncate" or "drop", or a greater length)");
      }
    }
    std::vector<int64_t> sizes(segments_.size());
    std::ranges::transform(segments_, sizes.begin(),
                           [&](const Segment& each) { return std::min(each.count, rules.length); });
    rows_ = PackBins(sizes, rules.length, rules.segments_max, digest_);
    phases_.push_back({rules});
    return {};
  }

  StatusOr<Sample> TakeRow(const Context& context) {
    std::vector<Segment> row;
    for (const uint32_t item : rows_[phases_.back().taken++]) {
      Segment& segment = row.emplace_back(segments_[item]);
      if (segment.count <= settings_.rules.length) continue;
      CountTruncated(DescribeLength(*segment.document), context);
      segment.count = settings_.rules.length;
    }
    return packer_.MakeRow(row, context);
  }

  DescribeLong DescribeLength(const Document& document) const {
    return [this, &document] {
      return absl::StrCat(settings_.packing.describer.DescribeOrigin(document.origin), ": it has ",
                          document.length(), " tokens, but a row holds ", settings_.rules.length);
    };
  }

  const WholePacking& settings_;
  Packer packer_;
  bool input_ended_ = false;

  // The rest is about the present window.
  Position before_window_;
  HeldMarks marks_{input()};
  std::vector<Document> documents_;  // Without the empty ones.
  uint64_t asked_ = 0;               // Of the input, which gives fewer samples at its end.
  WindowExtent extent_;
  uint64_t bytes_ = 0;
  uint64_t tokens_ = 0;
  uint64_t digest_ = 0;
  std::vector<Phase> phases_;
  // Of the last phase.
  std::vector<Segment> segments_;  // In the input's order.
  std::vector<Bin> rows_;
};

RowRules::TooLong PolicyOf(const v1::Stage::TooLong& too_long) {
  using enum RowRules::TooLong;
  if (too_long.drops_long()) return kDrop;
  if (too_long.policy() == v1::Stage::TooLong::SPLIT) return kSplit;
  return too_long.policy() == v1::Stage::TooLong::TRUNCATE ? kTruncate : kError;
}

}  // namespace

Status CheckWholePack(const v1::Stage::Pack& pack) {
  HR_RETURN_IF_ERROR(CheckRange("window_rows", pack.window_rows(), 1, kPackWindowMax));
  HR_RETURN_IF_ERROR(CheckRange("window", pack.window().window_samples(), 1, kPackWindowMax));
  return Window::From(pack.window()).Check();
}

Effect WholePackEffect(const v1::Stage::Pack& pack) {
  const int64_t documents = std::clamp(2 * pack.length(), kLaneDocumentsMin, kLaneDocumentsMax);
  return effect::Join{.lane_samples_min = static_cast<uint64_t>(documents),
                      .drops_long = pack.too_long().drops_long(),
                      .length = static_cast<uint64_t>(pack.length())};
}

CursorFactory PackWhole(CursorFactory input, Packing packing, const StageSetup& setup) {
  const v1::Stage::Pack& pack = setup.stage.pack();
  const RowRules rules{pack.length(), packing.layout.segments_max(), PolicyOf(pack.too_long())};
  return WrapCursor<WholePackCursor>(
      std::move(input), WholePacking{std::move(packing), rules, Window::From(pack.window()),
                                     static_cast<uint64_t>(pack.window_rows()), setup.skip_counter,
                                     CountChanges(setup.course)});
}

}  // namespace headrace
