#include "headrace/stages/batcher.h"

#include <algorithm>

#include "headrace/pipeline/column_block.h"
#include "headrace/pipeline/cursors.h"
#include "headrace/tensor/ragged.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr uint64_t kRowsReservedMax = 1 << 16;

class BatchCursor final : public StageCursor {
 public:
  BatchCursor(CursorPtr input, const Batcher& batcher)
      : StageCursor(std::move(input)), batcher_(batcher) {}

  Status Read(size_t count, Samples& out, const Context& context) override {
    return input().HasRows() ? ReadBatches<RowRefs>(count, out, context)
                             : ReadBatches<Samples>(count, out, context);
  }

 private:
  template <typename Items>
  Status ReadBatches(size_t count, Samples& out, const Context& context) {
    const size_t rows_min = batcher_.remainder == Batcher::Remainder::kDrop ? batcher_.size : 1;
    for (; count > 0; --count) {
      Items rows;
      rows.reserve(std::min<uint64_t>(batcher_.size, kRowsReservedMax));
      HR_RETURN_IF_ERROR(context.part
                             ? ReadFrom(input(), batcher_.size, rows, context.WithoutPart())
                             : ReadFrom(input(), batcher_.size, rows, context));
      if (rows.size() < rows_min) break;
      HR_ASSIGN_OR_RETURN(out.emplace_back(), batcher_.CollatePart(std::move(rows), context));
    }
    return {};
  }

  const Batcher& batcher_;
};

// Gives the rows' `cu_seqlens` one length, by adding empty segments at their ends.
void ExtendCuSeqlens(std::span<Element* const> rows, const std::optional<Padding>& padding) {
  Nest* first = rows[0]->As<Nest>();
  if (!first || !first->Find(kCuSeqlens)) return;
  if (padding && (padding->fields.contains(kCuSeqlens) || padding->others.length > 0)) return;
  const std::vector<Element*> column = ColumnOf(rows, kCuSeqlens, 0);
  int64_t longest = 0;
  for (const Element* item : column) {
    const auto* array = item->As<Tensor>();
    if (!array || array->shape().size() != 1 || array->data().size() == 0) return;
    longest = std::max(longest, array->shape()[0]);
  }
  for (Element* item : column) {
    const Tensor& array = *item->As<Tensor>();
    if (array.shape()[0] == longest) continue;
    const size_t step = ItemSize(array.dtype());
    const std::string_view bytes = array.data().view();
    const Buffer data = Buffer::Allocate(longest * step);
    FillWith(data, bytes.substr(bytes.size() - step));
    CopyBytes(bytes, data.data());
    *item = Element(Tensor(array.dtype(), {longest}, data));
  }
}

}  // namespace

Padding PaddingOf(const v1::Padding& description, int64_t boundary) {
  const auto rule = [&](const v1::Padding::Rule& from) {
    return PadRule{from.value(), from.to_boundary() ? boundary : from.length(), from.multiple()};
  };
  Padding padding{.others = rule(description.others())};
  for (const v1::Padding::Rule& field : description.fields()) {
    if (const std::optional<Key> key = FieldOf(field.field())) padding.fields[*key] = rule(field);
  }
  return padding;
}

Status Batcher::Check(const v1::Stage::Batch& batch) {
  if (!batch.ragged().empty() && (batch.has_collate() || batch.has_padding())) {
    return InvalidArgument("ragged= does not go with collate=, which makes the whole batch");
  }
  for (const v1::Padding::Rule& rule : batch.padding().fields()) {
    HR_RETURN_IF_ERROR(CheckRange("pad_to", rule.length(), 0, kPadLengthMax));
    HR_RETURN_IF_ERROR(CheckRange("pad_to_multiple", rule.multiple(), 0, kPadLengthMax));
  }
  HR_RETURN_IF_ERROR(
      CheckRange("pad_to_multiple", batch.padding().others().multiple(), 0, kPadLengthMax));
  return CheckRange("pad_to", batch.padding().others().length(), 0, kPadLengthMax);
}

StatusOr<Batcher> Batcher::From(const v1::Stage::Batch& batch, const StageSetup& setup,
                                int64_t boundary) {
  Batcher batcher{
      .size = static_cast<uint64_t>(batch.size()), .stage = setup.id, .describer = setup.describer};
  if (batch.remainder() == v1::Stage::Batch::DROP) batcher.remainder = Batcher::Remainder::kDrop;
  if (batch.remainder() == v1::Stage::Batch::PAD) batcher.remainder = Batcher::Remainder::kPad;
  if (batch.has_padding()) batcher.padding = PaddingOf(batch.padding(), boundary);
  for (const v1::Field& field : batch.ragged()) {
    const std::optional<Key> key = FieldOf(field);
    if (key && std::ranges::count(batcher.ragged, *key) == 0) batcher.ragged.push_back(*key);
  }
  if (batch.has_collate()) {
    HR_ASSIGN_OR_RETURN(batcher.collate, setup.FunctionAt(batch.collate()));
  }
  return batcher;
}

StatusOr<Sample> Batcher::Collate(Samples rows, const Context& context) const {
  Sample batch{
      .key = Digest(rows), .origin = rows[0].origin, .is_batch = true, .valid_rows = rows.size()};
  // Padding repeats the real rows, so that it is well-formed for any model.
  const size_t count = remainder == Remainder::kPad ? size : rows.size();
  const auto row = [&](size_t i) -> Sample& { return rows[i % rows.size()]; };
  if (context.joins) batch.origin.joined = context.joins->AddBatch(describer, rows, count);

  HR_RETURN_IF_ERROR(describer.Enter(context, "batch", batch));
  if (collate) {
    Nest list{.kind = Nest::Kind::kList};
    for (size_t i = 0; i < count; ++i) list.items.push_back(row(i).value);
    StatusOr<Element> value = collate->Map(Element(std::move(list)), context.Key(batch.key, stage));
    if (!value.ok()) return describer.Annotate(value.status(), collate->Name(), batch);
    batch.value = *std::move(value);
    return batch;
  }

  std::vector<Element> copies;
  std::vector<Element*> values;
  values.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    HR_RETURN_IF_ERROR(describer.Materialize(row(i), "batch", context.scratch, /*borrow=*/true));
    values.push_back(&row(i).value);
  }
  const auto describe = [&](size_t i) { return describer.Describe(row(i)); };
  if (padding || !ragged.empty()) {
    // Both change the rows, so each must be a value of its own, also one that is repeated.
    copies.reserve(count);
    for (Element*& value : values) value = &copies.emplace_back(*value);
  }
  if (std::ranges::count(ragged, Key(kCuSeqlens)) == 0) ExtendCuSeqlens(values, padding);
  if (padding) HR_RETURN_IF_ERROR(PadAlike(values, *padding, context.output, describe));
  HR_ASSIGN_OR_RETURN(batch.value, StackWithRagged(values, ragged, context.output, describe));
  return batch;
}

StatusOr<Sample> Batcher::Collate(RowRefs rows, const Context& context) const {
  if (!collate) {
    Sample batch{
        .key = Digest(rows), .origin = rows[0].origin, .is_batch = true, .valid_rows = rows.size()};
    HR_RETURN_IF_ERROR(describer.Enter(context, "batch", batch));
    const size_t count = remainder == Remainder::kPad ? size : rows.size();
    if (context.joins) batch.origin.joined = context.joins->AddBatch(describer, rows, count);
    StatusOr<Element> value =
        StackRows(rows, count, {padding ? &*padding : nullptr, ragged}, context.output);
    // The samples tell which field of which row is at fault.
    if (!value.ok() && value.status().code() != StatusCode::kDataLoss) return value.status();
    Nest* padded = value.ok() && padding ? value->As<Nest>() : nullptr;
    if (value.ok() && !(padded && padded->Find(kCuSeqlens))) {
      batch.value = *std::move(value);
      return batch;
    }
  }
  Samples samples;
  HR_RETURN_IF_ERROR(MakeSamples(rows, describer, samples, context));
  return Collate(std::move(samples), context);
}

Status Batcher::HasShrunk(const Origin& first) const {
  return describer.Annotate(DataError("it has fewer samples than before; a filter, flat_map or "
                                      "split reader is not deterministic"),
                            "batch", {.origin = first});
}

CursorFactory BatchLane(CursorFactory input, Batcher batcher) {
  return WrapCursor<BatchCursor>(std::move(input), std::move(batcher));
}

}  // namespace headrace
