#include "headrace/stages/packer.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "headrace/tensor/cast.h"
#include "headrace/tensor/pad.h"

namespace headrace {
namespace {

using AddedKind = PackLayout::Added::Kind;

// About what a document takes beside its tokens. Windows count it, so it is the same everywhere.
constexpr size_t kDocumentBytes = 256;

StatusOr<Tensor> ArrayOf(Element& sample, const Key& field) {
  HR_ASSIGN_OR_RETURN(Element * value, FindField(sample, field));
  HR_RETURN_IF_ERROR(ListsToArrays({&value, 1}));
  const Tensor* array = value->As<Tensor>();
  if (array && !array->shape().empty() && !IsString(array->dtype())) return *array;
  return DataError(NameField(field), " is ", value->Describe(),
                   ", but must be an array of numbers or a list of plain numbers");
}

bool CanJoin(const Tensor& one, const Tensor& other) {
  return one.dtype() == other.dtype() && std::equal(one.shape().begin() + 1, one.shape().end(),
                                                    other.shape().begin() + 1, other.shape().end());
}

// How to pack a field that comes in two types.
std::string TypeAdvice(const Key& field, DType one, DType other) {
  if (one == other) return "";
  const auto is_integer = [](DType dtype) {
    return std::string_view(DTypeName(dtype)).find("int") != std::string_view::npos;
  };
  const auto fits_int32 = [](DType dtype) { return ItemSize(dtype) < 4 || dtype == DType::kInt32; };
  const char* type = fits_int32(one) && fits_int32(other) ? "int32" : "int64";
  if (!is_integer(one) || !is_integer(other)) type = "float32";
  const std::string* name = std::get_if<std::string>(&field);
  if (!name) return "";
  return absl::StrCat(". To convert them, pass outputs={\"", *name, "\": \"", type,
                      "\"}, with any other outputs that you need");
}

StatusOr<Tensor> ArrayOfNumbers(std::span<const int64_t> numbers, Shape shape, DType dtype,
                                Allocator& allocator) {
  const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
  return Cast(Tensor(DType::kInt64, std::move(shape), Buffer::CopyOf(bytes)), dtype, allocator);
}

// Where the segments start, and then the row's length. Padding counts as one more segment, since
// attention kernels leave their output undefined for tokens that are in none.
std::vector<int64_t> BoundsOf(std::span<const Segment> segments, int64_t length) {
  std::vector<int64_t> bounds = {0};
  for (const Segment& segment : segments) bounds.push_back(bounds.back() + segment.count);
  if (bounds.back() < length) bounds.push_back(length);
  return bounds;
}

std::vector<Joined::Member> MembersOf(std::span<const Segment> segments) {
  std::vector<Joined::Member> members;
  uint64_t column = 0;
  for (const auto& [document, offset, count] : segments) {
    members.push_back(
        {document->origin, static_cast<uint64_t>(offset), static_cast<uint64_t>(count), column});
    column += count;
  }
  return members;
}

}  // namespace

size_t Document::ByteSize() const {
  size_t bytes = kDocumentBytes;
  for (const Tensor& array : arrays) bytes += array.ByteSize();
  return bytes;
}

StatusOr<Packing> Packing::From(const StageSetup& setup) {
  HR_ASSIGN_OR_RETURN(PackLayout layout, PackLayout::From(setup.stage.pack()));
  std::vector<Buffer> counting(layout.added.size());
  for (size_t i = 0; i < counting.size(); ++i) {
    if (layout.added[i].kind != AddedKind::kPositions) continue;
    std::vector<int64_t> numbers(layout.length);
    std::iota(numbers.begin(), numbers.end(), 0);
    HR_ASSIGN_OR_RETURN(const Tensor array, ArrayOfNumbers(numbers, {layout.length},
                                                           layout.added[i].dtype, HeapAllocator()));
    counting[i] = array.data();
  }
  return Packing{std::move(layout), std::move(counting), setup.describer};
}

StatusOr<Document> Packer::Accept(Sample& sample, const Context& context) {
  const Describer& describer = packing_.describer;
  HR_RETURN_IF_ERROR(describer.Enter(context, kPackName, sample));
  HR_RETURN_IF_ERROR(describer.Materialize(sample, kPackName, context.scratch));
  StatusOr<Document> document = DocumentOf(sample, context.scratch);
  if (!document.ok()) return describer.Annotate(document.status(), kPackName, sample);
  return document;
}

StatusOr<Document> Packer::DocumentOf(Sample& sample, Allocator& allocator) {
  const PackLayout& layout = packing_.layout;
  for (const PackLayout::Added& added : layout.added) {
    if (Nest* nest = sample.value.As<Nest>(); nest && nest->Find(added.name)) {
      return DataError("it already has a ", NameField(added.name),
                       ", which pack adds; rename or drop it");
    }
  }
  Document document{.key = sample.key, .origin = sample.origin};
  for (const PackLayout::Field& field : layout.fields) {
    HR_ASSIGN_OR_RETURN(const Tensor given, ArrayOf(sample.value, field.key));
    StatusOr<Tensor> array = Cast(given, field.dtype.value_or(given.dtype()), allocator);
    if (!array.ok()) return WithContext(array.status(), NameField(field.key));
    document.arrays.push_back(*std::move(array));
    if (given.shape()[0] == document.length()) continue;
    return DataError(NameField(layout.fields[0].key), " has length ", document.length(), " but ",
                     NameField(field.key), " has length ", given.shape()[0],
                     "; fields are packed in step, so they must agree");
  }
  if (document.length() > 0) {
    HR_RETURN_IF_ERROR(last_ ? CheckFollows(document) : ChooseItems(document));
    last_ = document;
  }
  return document;
}

Status Packer::CheckFollows(const Document& next) const {
  for (size_t i = 0; i < next.arrays.size(); ++i) {
    if (CanJoin(last_->arrays[i], next.arrays[i])) continue;
    const Key& key = packing_.layout.fields[i].key;
    return DataError(NameField(key), " is ", next.arrays[i].Describe(), " but was ",
                     last_->arrays[i].Describe(), " in ",
                     packing_.describer.DescribeOrigin(last_->origin),
                     "; only the first axis may differ",
                     TypeAdvice(key, last_->arrays[i].dtype(), next.arrays[i].dtype()));
  }
  return {};
}

// Done at the start, so that a value that does not fit is not found only at the lane's end.
Status Packer::ChooseItems(const Document& first) {
  for (size_t i = 0; i < first.arrays.size(); ++i) {
    const PackLayout::Field& field = packing_.layout.fields[i];
    const DType dtype = first.arrays[i].dtype();
    StatusOr<std::string> item = PadItem(dtype, field.pad_value, NameField(field.key));
    if (!item.ok()) return WithContext(item.status(), "pad_value");
    pad_items_.push_back(*std::move(item));
    item = field.first_value ? PadItem(dtype, *field.first_value, NameField(field.key))
                             : std::string();
    if (!item.ok()) return WithContext(item.status(), "first_value");
    first_items_.push_back(*std::move(item));
  }
  return {};
}

StatusOr<Sample> Packer::MakeRow(std::span<const Segment> segments, const Context& context) const {
  const PackLayout& layout = packing_.layout;
  Sample row{.origin = segments[0].document->origin};
  for (const Segment& segment : segments) {
    row.key = MixKey(row.key, segment.document->key, segment.offset, segment.count);
  }
  if (context.joins) {
    row.origin.joined = context.joins->AddRow(packing_.describer, MembersOf(segments));
  }
  Nest dict;
  const size_t fields = layout.fields.size();
  dict.keys.reserve(fields + layout.added.size());
  dict.items.reserve(fields + layout.added.size());
  for (size_t i = 0; i < fields + layout.added.size(); ++i) {
    StatusOr<Tensor> array = i < fields ? PackField(i, segments, context.scratch)
                                        : MakeAdded(i - fields, segments, context.scratch);
    if (!array.ok()) return packing_.describer.Annotate(array.status(), kPackName, row);
    dict.keys.push_back(i < fields ? layout.fields[i].key : Key(layout.added[i - fields].name));
    dict.items.emplace_back(*std::move(array));
  }
  row.value = Element(std::move(dict));
  return row;
}

StatusOr<Tensor> Packer::PackField(size_t field, std::span<const Segment> segments,
                                   Allocator& allocator) const {
  const int64_t length = packing_.layout.length;
  const Tensor& first = segments[0].document->arrays[field];
  Shape shape = first.shape();
  shape[0] = length;
  const std::optional<size_t> count = ItemCount(shape);
  if (!count) return DataError("a row of length ", length, " would be too large");
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(*count * ItemSize(first.dtype())));
  const size_t step = data.size() / length;
  size_t filled = 0;
  for (const auto& [document, offset, tokens] : segments) {
    CopyBytes(document->arrays[field].data().view().substr(offset * step, tokens * step),
              data.data() + filled);
    if (!first_items_[field].empty()) FillWith(data.Slice(filled, step), first_items_[field]);
    filled += tokens * step;
  }
  FillWith(data.Slice(filled, data.size() - filled), pad_items_[field]);
  return Tensor(first.dtype(), std::move(shape), std::move(data));
}

StatusOr<Tensor> Packer::MakeAdded(size_t added, std::span<const Segment> segments,
                                   Allocator& allocator) const {
  const PackLayout& layout = packing_.layout;
  const auto& [name, kind, dtype] = layout.added[added];
  if (kind == AddedKind::kCuSeqlens) {
    std::vector<int64_t> bounds = BoundsOf(segments, layout.length);
    if (layout.max_segments) {
      bounds.resize(std::min(*layout.max_segments, layout.length) + 2, layout.length);
    }
    return ArrayOfNumbers(bounds, {std::ssize(bounds)}, dtype, allocator);
  }
  if (kind == AddedKind::kMaxSeqlen) {
    std::vector<int64_t> lengths = BoundsOf(segments, layout.length);
    std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
    return ArrayOfNumbers({&*std::ranges::max_element(lengths), 1}, {}, dtype, allocator);
  }
  const size_t step = ItemSize(dtype);
  HR_ASSIGN_OR_RETURN(Buffer data, allocator.Allocate(layout.length * step));
  size_t filled = 0;
  for (size_t i = 0; i < segments.size(); ++i) {
    const size_t bytes = segments[i].count * step;
    if (kind == AddedKind::kPositions) {
      CopyBytes(packing_.counting[added].view().substr(0, bytes), data.data() + filled);
    } else if (const auto id = PadItem(dtype, static_cast<double>(i + 1), name); id.ok()) {
      FillWith(data.Slice(filled, bytes), *id);
    } else {
      return DataError("its row has ", segments.size(), " segments, but ", id.status().message(),
                       "; choose a wider type, or pass max_segments=", i);
    }
    filled += bytes;
  }
  std::fill_n(data.data() + filled, data.size() - filled, '\0');
  return Tensor(dtype, {layout.length}, std::move(data));
}

}  // namespace headrace
