#include "headrace/pipeline/column_block.h"

#include "absl/container/flat_hash_map.h"
#include "headrace/io/url.h"

namespace headrace {
namespace {

Status CopyViews(Element& value, Allocator& allocator) {
  if (auto* nest = value.As<Nest>()) {
    for (Element& item : nest->items) HR_RETURN_IF_ERROR(CopyViews(item, allocator));
  } else if (auto* view = value.As<Tensor>(); view && view->data().frozen()) {
    if (IsString(view->dtype())) return {};
    HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(view->data().size()));
    CopyBytes(view->data().view(), data.data());
    *view = Tensor(view->dtype(), view->shape(), std::move(data));
  }
  return {};
}

StatusOr<Element> ValueOf(const RowRef& row, Allocator& allocator) {
  const ColumnBlock& block = *row.block;
  StatusOr<Element> value = block.values->At(row.number);
  if (value.ok() && !block.lends_memory) HR_RETURN_IF_ERROR(CopyViews(*value, allocator));
  if (block.check) HR_RETURN_IF_ERROR(block.check());
  return value;
}

}  // namespace

Status MakeSamples(std::span<const RowRef> rows, const Describer& describer, Samples& out,
                   const Context& context) {
  const size_t first = out.size();
  out.resize(first + rows.size());
  const std::span<Sample> samples = std::span(out).subspan(first);
  for (size_t i = 0; i < rows.size(); ++i) {
    Sample& sample = samples[i];
    sample.key = rows[i].key;
    sample.identity = rows[i].identity;
    sample.origin = rows[i].origin;
    HR_RETURN_IF_ERROR(CheckRoom(samples, i));
    HR_RETURN_IF_ERROR(describer.Enter(context, "the source", sample));
    HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
      HR_RETURN_IF_ERROR(rows[i].block->fault);
      StatusOr<Element> value = ValueOf(rows[i], context.scratch);
      if (!value.ok()) return describer.Annotate(value.status(), "the source", sample);
      sample.value = *std::move(value);
      return {};
    }));
  }
  return {};
}

Status ReadAsSamples(Cursor& cursor, size_t count, const Describer& describer, Samples& out,
                     const Context& context) {
  // A few at a time, so that the rows do not keep many blocks alive.
  for (RowRefs rows; count > 0; count -= rows.size()) {
    const size_t asked = std::min<size_t>(count, kReadChunk);
    rows.clear();
    HR_RETURN_IF_ERROR(cursor.ReadRows(asked, rows, context));
    HR_RETURN_IF_ERROR(MakeSamples(rows, describer, out, context));
    if (rows.size() < asked) break;
  }
  return {};
}

StatusOr<Element> StackRows(std::span<const RowRef> rows, size_t count, const Stacking& stacking,
                            Allocator& allocator) {
  absl::flat_hash_map<const ColumnBlock*, size_t> numbers;
  std::vector<const Column*> parts;
  std::vector<RowPick> picks(count);
  size_t part = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i == 0 || rows[i].block != rows[i - 1].block) {
      part = numbers.try_emplace(rows[i].block.get(), parts.size()).first->second;
      if (part == parts.size()) parts.push_back(rows[i].block->values.get());
    }
    picks[i] = {part, rows[i].number};
  }
  for (size_t i = rows.size(); i < count; ++i) picks[i] = picks[i - rows.size()];
  StatusOr<Element> batch = StackColumns(parts, picks, stacking, allocator);
  for (const auto& [block, _] : numbers) {
    HR_RETURN_IF_ERROR(block->fault);
    if (block->check) HR_RETURN_IF_ERROR(block->check());
  }
  return batch;
}

StatusOr<Samples> BlockSource::Get(std::vector<Place> places, const Context& context) const {
  HR_ASSIGN_OR_RETURN(const RowRefs rows, Find(places, context.scratch, context));
  Samples samples;
  HR_RETURN_IF_ERROR(MakeSamples(rows, *this, samples, context));
  return samples;
}

StatusOr<RowRefs> BlockSource::GetRows(std::vector<Place> places, const Context& context) const {
  return Find(places, context.output, context);
}

std::string BlockSource::DescribeOrigin(const Origin& origin) const {
  return Labelled("sample", origin.index, RedactUrl(Label(origin.index)));
}

void BlockSource::AssignArrays(const Element& arrays, std::span<RowRef> rows) {
  const auto block = std::make_shared<const ColumnBlock>(
      ColumnBlock{.values = ColumnOfArrays(arrays), .lends_memory = true});
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i].block = block;
    rows[i].number = i;
  }
}

StatusOr<RowRefs> BlockSource::Find(std::span<const Place> places, Allocator& allocator,
                                    const Context& context) const {
  HR_RETURN_IF_ERROR(context.Check());
  RowRefs rows;
  rows.reserve(places.size());
  for (const auto& [index, pass] : places) {
    rows.push_back({.key = MixKey(pass, index), .identity = index, .origin = {.index = index}});
  }
  if (!rows.empty()) HR_RETURN_IF_ERROR(Locate(rows, allocator, context));
  return rows;
}

}  // namespace headrace
