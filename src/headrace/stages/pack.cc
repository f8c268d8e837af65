// pack: lays the samples' fields end to end, and cuts them into rows of one length. A row is a dict
// of those fields, "segment_ids" and "positions". Only the last row is padded.
#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "headrace/pipeline/cursors.h"
#include "headrace/stages/batcher.h"

namespace headrace {
namespace {

constexpr char kPackName[] = "pack";
constexpr char kSegmentIds[] = "segment_ids";
constexpr char kPositions[] = "positions";

struct Packing {
  std::vector<Key> fields;  // At least one, and none twice.
  int64_t length = 1;
  Padding padding;  // Only its values count.
  const Describer& describer;
};

std::string NameField(const Key& key) { return "field " + DescribeKey(key); }

// The packed fields of one sample.
struct Sequence {
  int64_t length() const { return arrays[0].shape()[0]; }
  uint64_t digest() const { return MixKey(key, length()); }

  std::vector<Tensor> arrays;
  uint64_t key = 0;
  Origin origin;
};

StatusOr<Tensor> ArrayOf(Element& sample, const Key& field) {
  HR_ASSIGN_OR_RETURN(Element * value, FindField(sample, field));
  HR_RETURN_IF_ERROR(ListsToArrays({&value, 1}));
  const Tensor* array = value->As<Tensor>();
  if (array && !array->shape().empty() && !IsString(array->dtype())) return *array;
  return DataError(NameField(field), " is ", value->Describe(),
                   ", but must be an array of numbers or a list of plain numbers");
}

StatusOr<Sequence> SequenceOf(Sample& sample, const std::vector<Key>& fields) {
  for (const char* added : {kSegmentIds, kPositions}) {
    if (Nest* nest = sample.value.As<Nest>(); nest && nest->Find(added)) {
      return DataError("it already has a ", NameField(added),
                       ", which pack adds; rename or drop it");
    }
  }
  Sequence sequence{.key = sample.key, .origin = sample.origin};
  for (const Key& field : fields) {
    HR_ASSIGN_OR_RETURN(Tensor array, ArrayOf(sample.value, field));
    const int64_t length = array.shape()[0];
    sequence.arrays.push_back(std::move(array));
    if (length == sequence.length()) continue;
    return DataError(NameField(fields[0]), " has length ", sequence.length(), " but ",
                     NameField(field), " has length ", length,
                     "; fields are packed in step, so they must agree");
  }
  return sequence;
}

bool CanJoin(const Tensor& one, const Tensor& other) {
  return one.dtype() == other.dtype() && std::equal(one.shape().begin() + 1, one.shape().end(),
                                                    other.shape().begin() + 1, other.shape().end());
}

// A row that is being filled.
class PackedRow {
 public:
  // An empty row for sequences like `first`.
  static StatusOr<PackedRow> Start(const Sequence& first, int64_t length, Allocator& allocator) {
    PackedRow row(first.origin, length);
    for (const Tensor& array : first.arrays) {
      HR_RETURN_IF_ERROR(row.AddArray(array.dtype(), array.shape(), allocator));
    }
    HR_RETURN_IF_ERROR(row.AddArray(DType::kInt64, {length}, allocator));
    HR_RETURN_IF_ERROR(row.AddArray(DType::kInt64, {length}, allocator));
    return row;
  }

  int64_t room() const { return length_ - filled_; }

  // Adds a segment: `count` tokens of `sequence`, from `offset` on.
  void Append(const Sequence& sequence, int64_t offset, int64_t count) {
    for (size_t i = 0; i < sequence.arrays.size(); ++i) {
      const size_t step = TokenBytes(i);
      CopyBytes(sequence.arrays[i].data().view().substr(offset * step, count * step),
                Unfilled(i).data());
    }
    auto* segment_ids = reinterpret_cast<int64_t*>(Unfilled(arrays_.size() - 2).data());
    auto* positions = reinterpret_cast<int64_t*>(Unfilled(arrays_.size() - 1).data());
    std::fill_n(segment_ids, count, ++segments_);
    std::iota(positions, positions + count, int64_t{0});
    filled_ += count;
    key_ = MixKey(key_, sequence.key, offset, count);
  }

  // Fills the rest of each field with its item of `padding`.
  Sample Finish(const std::vector<Key>& fields, const std::vector<std::string>& padding) && {
    constexpr std::string_view kZero("\0", 1);
    Nest dict{.keys = fields};
    dict.keys.insert(dict.keys.end(), {kSegmentIds, kPositions});
    dict.items.reserve(arrays_.size());
    for (size_t i = 0; i < arrays_.size(); ++i) {
      FillWith(Unfilled(i), i < padding.size() ? padding[i] : kZero);
      dict.items.emplace_back(std::move(arrays_[i]));
    }
    return {.value = Element(std::move(dict)), .key = key_, .origin = origin_};
  }

 private:
  PackedRow(const Origin& origin, int64_t length) : origin_(origin), length_(length) {}

  Status AddArray(DType dtype, Shape shape, Allocator& allocator) {
    shape[0] = length_;
    const std::optional<size_t> count = ItemCount(shape);
    if (!count) return DataError("a row of length ", length_, " would be too large");
    HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(*count * ItemSize(dtype)));
    arrays_.emplace_back(dtype, std::move(shape), std::move(data));
    return {};
  }

  size_t TokenBytes(size_t array) const { return arrays_[array].data().size() / length_; }
  Buffer Unfilled(size_t array) const {
    return arrays_[array].data().Slice(filled_ * TokenBytes(array), room() * TokenBytes(array));
  }

  Origin origin_;
  int64_t length_;
  std::vector<Tensor> arrays_;  // The fields, then the segment ids, then the positions.
  int64_t filled_ = 0;
  int64_t segments_ = 0;
  uint64_t key_ = 0;
};

class PackCursor final : public StageCursor {
 public:
  PackCursor(CursorPtr input, const Packing& packing)
      : StageCursor(std::move(input)), packing_(packing) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    for (; count > 0; --count) {
      HR_RETURN_IF_ERROR(context.Check());
      HR_RETURN_IF_ERROR(Refill(context));
      if (!current_) break;
      HR_ASSIGN_OR_RETURN(PackedRow row,
                          PackedRow::Start(*current_, packing_.length, context.scratch));
      while (current_ && row.room() > 0) {
        const int64_t tokens = std::min(row.room(), current_->length() - taken_);
        row.Append(*current_, taken_, tokens);
        taken_ += tokens;
        if (row.room() > 0) HR_RETURN_IF_ERROR(Refill(context));
      }
      out.push_back(std::move(row).Finish(packing_.fields, padding_));
    }
    return {};
  }

  // The tokens taken from the current sample, its digest, and the input's position before it.
  void Save(Position& position) const override {
    if (!current_) {
      position.insert(position.end(), {0, 0});
      return input().Save(position);
    }
    position.insert(position.end(), {static_cast<uint64_t>(taken_), current_->digest()});
    position.insert(position.end(), before_current_.begin(), before_current_.end());
  }

  Status Restore(PositionReader& position, const Context& context) override {
    const uint64_t taken = position.Next();
    const uint64_t digest = position.Next();
    HR_RETURN_IF_ERROR(input().Restore(position, context));
    if (taken == 0) return {};
    HR_RETURN_IF_ERROR(Refill(context));
    if (!current_ || current_->digest() != digest || std::cmp_greater(taken, current_->length())) {
      return DataError(kPackName,
                       ": the sample that was being packed differs when read again; the ",
                       "data must be unchanged, and earlier stages deterministic");
    }
    taken_ = static_cast<int64_t>(taken);
    return {};
  }

 private:
  // Afterwards `current_` has tokens left or, at the input's end, is empty.
  Status Refill(const Context& context) {
    const Describer& describer = packing_.describer;
    while (!current_ || taken_ == current_->length()) {
      before_current_.clear();
      input().Save(before_current_);
      Samples next;
      HR_RETURN_IF_ERROR(input().Read(1, next, context));
      if (next.empty()) {
        current_.reset();
        break;
      }
      Sample& sample = next[0];
      HR_RETURN_IF_ERROR(describer.Enter(context, kPackName, sample));
      HR_RETURN_IF_ERROR(describer.Materialize(sample, kPackName, context.scratch));
      if (Status status = Accept(sample); !status.ok())
        return describer.Annotate(status, kPackName, sample);
    }
    return {};
  }

  // Makes the sample the current one, unless it is empty.
  Status Accept(Sample& sample) {
    HR_ASSIGN_OR_RETURN(Sequence next, SequenceOf(sample, packing_.fields));
    if (next.length() == 0) return {};
    HR_RETURN_IF_ERROR(current_ ? CheckFollows(next) : ChoosePadding(next));
    current_ = std::move(next);
    taken_ = 0;
    return {};
  }

  Status CheckFollows(const Sequence& next) const {
    for (size_t i = 0; i < next.arrays.size(); ++i) {
      if (CanJoin(current_->arrays[i], next.arrays[i])) continue;
      return DataError(NameField(packing_.fields[i]), " is ", next.arrays[i].Describe(),
                       " but was ", current_->arrays[i].Describe(), " in ",
                       packing_.describer.DescribeOrigin(current_->origin),
                       "; only the first axis may differ");
    }
    return {};
  }

  // Done at the start, so that a value that does not fit is not found only at the lane's end.
  Status ChoosePadding(const Sequence& first) {
    const Padding& rules = packing_.padding;
    for (const auto& [field, rule] : rules.fields) {
      if (std::ranges::count(packing_.fields, field) > 0) continue;
      return InvalidArgument("pad_value names ", NameField(field), ", which is not packed");
    }
    padding_.resize(first.arrays.size());
    for (size_t i = 0; i < padding_.size(); ++i) {
      const Key& field = packing_.fields[i];
      const auto own = rules.fields.find(field);
      const double value = (own == rules.fields.end() ? rules.others : own->second).value;
      StatusOr<std::string> item = PadItem(first.arrays[i].dtype(), value, NameField(field));
      if (!item.ok()) return WithContext(item.status(), "pad_value");
      padding_[i] = *std::move(item);
    }
    return {};
  }

  const Packing& packing_;
  std::vector<std::string> padding_;  // An item for each field.
  // Kept until the next has come, also when it is used up, so that the two are compared wherever
  // rows end and lanes resume.
  std::optional<Sequence> current_;
  Position before_current_;
  int64_t taken_ = 0;  // Of its tokens. Between reads, at least one.
};

Status CheckPack(const v1::Stage& stage) {
  std::vector<Key> keys;
  for (const v1::Field& field : stage.pack().fields()) {
    const std::optional<Key> key = FieldOf(field);
    if (!key) return InvalidArgument("each field needs a name");
    if (std::ranges::count(keys, *key) > 0)
      return InvalidArgument(NameField(*key), " is named twice");
    keys.push_back(*key);
  }
  if (keys.empty()) return InvalidArgument("name at least one field");
  return CheckRange("length", stage.pack().length(), 1, kBatchSizeMax);
}

StatusOr<CursorFactory> MakePack(CursorFactory input, StageSetup& setup) {
  const v1::Stage::Pack& pack = setup.stage.pack();
  Packing packing{{}, pack.length(), PaddingOf(pack.padding()), setup.describer};
  for (const v1::Field& field : pack.fields()) packing.fields.push_back(*FieldOf(field));
  return WrapCursor<PackCursor>(std::move(input), std::move(packing));
}

const bool kPackRegistered = RegisterStage(
    v1::Stage::kPack, {
                          .name = kPackName,
                          .check = CheckPack,
                          .effect = [](const v1::Stage&) -> Effect { return effect::Join{}; },
                          .random_access = std::nullopt,
                          .cursor = MakePack,
                      });

}  // namespace
}  // namespace headrace
