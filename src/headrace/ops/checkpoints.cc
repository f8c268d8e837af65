// Ops that save and restore tensors, whole or in slices.
#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "headrace/formats/checkpoint/bundle.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

using bundle::Entry;
using bundle::Slice;

constexpr size_t kFirstTensor = 3;  // After the prefix, the names and the slices.

// A slice, and the shape of the tensor that it is cut from.
struct Portion {
  Shape whole;
  Slice slice;
  Shape shape;
};

// Such as "6 4 2,3:-", for the rows 2 to 4 and all columns of a tensor of [6, 4].
StatusOr<Portion> ParsePortion(const std::string& text) {
  const auto bad = [&] {
    return InvalidArgument("'", absl::CHexEscape(text), "' is not a shape and a slice");
  };
  const std::vector<absl::string_view> words = absl::StrSplit(text, absl::MaxSplits(' ', kRankMax));
  Portion portion;
  for (size_t i = 0; i + 1 < words.size(); ++i) {
    if (!absl::SimpleAtoi(words[i], &portion.whole.emplace_back())) return bad();
  }
  HR_RETURN_IF_ERROR(CheckShape(portion.whole));
  for (const absl::string_view extent :
       absl::StrSplit(words.back(), absl::MaxSplits(':', kRankMax))) {
    int64_t& start = portion.slice.starts.emplace_back(0);
    int64_t& size = portion.slice.sizes.emplace_back(Slice::kAll);
    if (extent == "-") continue;
    const std::pair<absl::string_view, absl::string_view> numbers =
        absl::StrSplit(extent, absl::MaxSplits(',', 1));
    if (!absl::SimpleAtoi(numbers.first, &start) || !absl::SimpleAtoi(numbers.second, &size) ||
        size < 0) {
      return bad();
    }
  }
  HR_ASSIGN_OR_RETURN(portion.shape, portion.slice.ShapeIn(portion.whole));
  return portion;
}

StatusOr<std::string> PrefixIn(const Tensor& tensor) {
  HR_ASSIGN_OR_RETURN(const std::string_view prefix, OneString(tensor, "the prefix"));
  return std::string(prefix);
}

// Calls body(index, name, portion) for each of `count` tensors. No portion means all of it.
Status ForEachName(
    const Call& call, size_t count,
    absl::FunctionRef<Status(size_t, const std::string&, const std::optional<Portion>&)> body) {
  const std::span<const std::string> names = call.in(1).strings();
  const std::span<const std::string> slices = call.in(2).strings();
  if (names.size() != count || slices.size() != count) {
    return InvalidArgument("there are ", names.size(), " names and ", slices.size(), " slices for ",
                           count, " tensors");
  }
  const auto visit = [&](size_t i) {
    if (slices[i].empty()) return body(i, names[i], std::nullopt);
    HR_ASSIGN_OR_RETURN(const std::optional<Portion> portion, ParsePortion(slices[i]));
    return body(i, names[i], portion);
  };
  for (size_t i = 0; i < count; ++i) {
    HR_RETURN_IF_ERROR(WithContext(visit(i), "the tensor '" + absl::CHexEscape(names[i]) + "'"));
  }
  return {};
}

Status Save(Call& call) {
  HR_ASSIGN_OR_RETURN(const std::string prefix, PrefixIn(call.in(0)));
  HR_ASSIGN_OR_RETURN(auto writer, bundle::Writer::Create(call.device.files, prefix));
  const auto add = [&](size_t i, const std::string& name, const std::optional<Portion>& portion) {
    const Tensor& tensor = call.in(kFirstTensor + i);
    const auto type = static_cast<int32_t>(TypeOf(tensor.dtype()));
    return portion ? writer.AddSlice(name, type, tensor, portion->whole, portion->slice)
                   : writer.Add(name, type, tensor);
  };
  HR_RETURN_IF_ERROR(ForEachName(call, call.inputs.size() - kFirstTensor, add));
  return writer.Finish();
}

// What a saved piece and a wanted slice have in common.
struct Overlap {
  Overlap(const Entry* piece, const Shape& starts, const Portion& wanted) : entry(piece) {
    for (size_t axis = 0; axis < starts.size(); ++axis) {
      const int64_t wanted_start = wanted.slice.starts[axis];
      const int64_t start = std::max(starts[axis], wanted_start);
      const int64_t end =
          std::min(starts[axis] + piece->shape[axis], wanted_start + wanted.shape[axis]);
      sizes.push_back(std::max<int64_t>(end - start, 0));
      in_piece.push_back(start - starts[axis]);
      in_wanted.push_back(start - wanted_start);
    }
  }

  const Entry* entry;
  Shape sizes;
  Shape in_piece;  // The corner.
  Shape in_wanted;
};

Status Uncovered() {
  return InvalidArgument("the saved slices do not cover what is wanted exactly once");
}

// Those that are not empty. Together they have as many items as are wanted.
StatusOr<std::vector<Overlap>> FindOverlaps(const bundle::Reader& reader, const std::string& name,
                                            const Entry& whole, const Portion& wanted) {
  std::vector<Overlap> overlaps;
  if (whole.slices.empty()) overlaps.emplace_back(&whole, Shape(whole.shape.size(), 0), wanted);
  for (const Slice& slice : whole.slices) {
    HR_ASSIGN_OR_RETURN(const Entry* piece, reader.FindSlice(name, slice));
    overlaps.emplace_back(piece, slice.starts, wanted);
  }
  std::erase_if(overlaps, [](const Overlap& overlap) { return Count(overlap.sizes) == 0; });
  int64_t missing = Count(wanted.shape);
  for (size_t i = 0; i < overlaps.size() && missing >= 0; ++i) missing -= Count(overlaps[i].sizes);
  if (missing != 0) return Uncovered();
  return overlaps;
}

// Given as many items as `shape` has, they cover it if they leave no gap.
Status CheckNoGaps(const Device& device, std::span<const Overlap> overlaps, const Shape& shape) {
  if (overlaps.size() < 2) return {};
  HR_ASSIGN_OR_RETURN(const Tensor covered, Zeros(device, DType::kBool, shape));
  const Strides in_place(shape.size(), 0);
  for (const Overlap& overlap : overlaps) {
    const Window box = Window::Box(shape, overlap.in_wanted, overlap.sizes);
    CopyStrided(box.sizes, 1, "\1", in_place, Items<char>(covered) + box.offset, box.strides);
  }
  return covered.data().view().find('\0') == std::string_view::npos ? Status() : Uncovered();
}

StatusOr<Tensor> Assemble(const Device& device, const bundle::Reader& reader, DType dtype,
                          std::span<const Overlap> overlaps, const Shape& shape) {
  const auto read = [&](const Overlap& overlap) {
    return reader.Read(*overlap.entry, dtype, device.tensor_bytes_max, *device.allocator);
  };
  if (overlaps.size() == 1 && overlaps[0].entry->shape == shape) return read(overlaps[0]);
  const bool has_strings = IsString(dtype);
  HR_ASSIGN_OR_RETURN(Tensor result,
                      NewTensor(device, has_strings ? DType::kUint64 : dtype, shape));
  HR_RETURN_IF_ERROR(CheckNoGaps(device, overlaps, shape));
  const size_t item_size = ItemSize(result.dtype());
  std::vector<Tensor> strings;  // What the addresses point into.
  for (const Overlap& overlap : overlaps) {
    HR_ASSIGN_OR_RETURN(Tensor piece, read(overlap));
    if (has_strings) {
      HR_ASSIGN_OR_RETURN(piece, Addresses(device, strings.emplace_back(piece)));
    }
    const Window from = Window::Box(piece.shape(), overlap.in_piece, overlap.sizes);
    const Window to = Window::Box(shape, overlap.in_wanted, overlap.sizes);
    CopyStrided(overlap.sizes, item_size, Items<char>(piece) + from.offset * item_size,
                from.strides, Items<char>(result) + to.offset * item_size, to.strides);
  }
  return has_strings ? StringsAt(device, result) : result;
}

StatusOr<Tensor> RestoreOne(const Device& device, const bundle::Reader& reader, Type type,
                            const std::string& name, const std::optional<Portion>& portion) {
  HR_ASSIGN_OR_RETURN(const Entry* entry, reader.Find(name));
  if (const auto saved = static_cast<Type>(entry->type); saved != type) {
    return InvalidArgument("it was saved as ", TypeName(saved), ", not as ", TypeName(type));
  }
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(type));
  const Shape& whole = entry->shape;
  HR_RETURN_IF_ERROR(CheckShape(whole));
  const Portion wanted = portion.value_or(Portion{whole, Slice::All(whole.size()), whole});
  if (wanted.whole != whole) {
    return InvalidArgument("it was saved with the shape ", ShapeText(whole), ", not ",
                           ShapeText(wanted.whole));
  }
  HR_ASSIGN_OR_RETURN(const auto overlaps, FindOverlaps(reader, name, *entry, wanted));
  return Assemble(device, reader, dtype, overlaps, wanted.shape);
}

Kernel Restore(Setup& setup) {
  return OnTensors([types = setup.attrs.Types("dtypes")](Call& call) {
    HR_ASSIGN_OR_RETURN(const std::string prefix, PrefixIn(call.in(0)));
    HR_ASSIGN_OR_RETURN(const auto reader, bundle::Reader::Open(call.device.files, prefix));
    return ForEachName(call, types.size(), [&](size_t i, const auto& name, const auto& portion) {
      return SetOutput(call, i, RestoreOne(call.device, reader, types[i], name, portion));
    });
  });
}

Kernel Merge(Setup& setup) {
  const bundle::MergeOptions options{
      .removes_folders = setup.attrs.Bool("delete_old_dirs", true),
      .allows_missing = setup.attrs.Bool("allow_missing_files", false)};
  return OnTensors([options](Call& call) {
    HR_RETURN_IF_ERROR(CheckRank(call.in(0), 1, "checkpoint_prefixes"));
    HR_ASSIGN_OR_RETURN(const std::string prefix, PrefixIn(call.in(1)));
    return bundle::Merge(call.device.files, call.in(0).strings(), prefix, options);
  });
}

}  // namespace

constinit const OpTable kCheckpointOps = {
    {"SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: list dtypes) "
     "-> ()",
     Plain<Save>},
    {"RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string) -> (tensors: list "
     "dtypes)",
     Restore},
    {"MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string) -> ()", Merge},
};

}  // namespace headrace::ops
