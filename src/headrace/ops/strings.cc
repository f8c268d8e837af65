// Ops that build and match names.
#include <re2/re2.h>

#include "absl/strings/str_format.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

// A scalar is joined to every item of the others.
Kernel Join(Setup& setup) {
  return OnTensors([separator = setup.attrs.String("separator", "")](Call& call) {
    Shape shape;
    for (const Value& input : call.inputs) {
      const Shape& other = input.tensor().shape();
      if (shape.empty()) shape = other;
      if (!other.empty()) HR_RETURN_IF_ERROR(CheckSameShape(shape, other));
    }
    const size_t count = Count(shape);
    size_t bytes = 0;
    for (size_t i = 0; i < call.inputs.size() && bytes <= call.device.tensor_bytes_max; ++i) {
      bytes += call.in(i).ByteSize() * (call.in(i).shape().empty() ? count : 1);
      if (i > 0) bytes += separator.size() * count;
    }
    return SetOutput(call, 0, NewStrings(call.device, shape, bytes, [&](int64_t index) {
                       std::string text;
                       for (size_t i = 0; i < call.inputs.size(); ++i) {
                         if (i > 0) text += separator;
                         text += call.in(i).strings()[call.in(i).shape().empty() ? 0 : index];
                       }
                       return text;
                     }));
  });
}

// Of the axes that are joined, the first named changes fastest.
Kernel ReduceJoin(Setup& setup) {
  return OnTensors([separator = setup.attrs.String("separator", ""),
                    keeps_axes = setup.attrs.Bool("keep_dims", false)](Call& call) {
    const Shape& shape = call.in(0).shape();
    HR_ASSIGN_OR_RETURN(const Shape axes, AxesIn(call.in(1), shape.size()));
    const Strides strides = DenseStrides(shape);
    std::array<bool, kRankMax> is_joined{};
    Window window;
    for (const int64_t axis : axes) {
      is_joined[axis] = true;
      window = {Joined({shape[axis]}, window.sizes), Joined({strides[axis]}, window.strides)};
    }
    const int64_t parts = Count(window.sizes);
    Shape rest;
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (keeps_axes || !is_joined[axis]) rest = Joined({is_joined[axis] ? 1 : shape[axis]}, rest);
      if (is_joined[axis]) continue;
      window = {Joined({shape[axis]}, window.sizes), Joined({strides[axis]}, window.strides)};
    }
    HR_ASSIGN_OR_RETURN(Tensor order, Addresses(call.device, call.in(0)));
    HR_ASSIGN_OR_RETURN(order, window.Read(call.device, order, window.sizes));
    const size_t bytes = call.in(0).ByteSize() + separator.size() * Count(shape);
    return SetOutput(call, 0, NewStrings(call.device, rest, bytes, [&](int64_t index) {
                       std::string text;
                       for (int64_t i = 0; i < parts; ++i) {
                         if (i > 0) text += separator;
                         text += *Items<const std::string*>(order)[index * parts + i];
                       }
                       return text;
                     }));
  });
}

Kernel AsString(Setup& setup) {
  AttrReader& attrs = setup.attrs;
  attrs.Require(!attrs.Bool("scientific", false), "scientific", "false");
  attrs.Require(!attrs.Bool("shortest", false), "shortest", "false");
  attrs.Require(attrs.Int("width", -1) == -1, "width", "-1");
  attrs.Require(attrs.String("fill", "").empty(), "fill", "empty");
  const int64_t precision = attrs.Int("precision", -1);
  attrs.Require(precision <= 100, "precision", "at most 100");
  return OnTensors([decimals = precision < 0 ? 6 : static_cast<int>(precision)](Call& call) {
    const DType dtype = call.in(0).dtype();
    if (IsString(dtype)) return SetOutput(call, 0, call.in(0));
    const DType wide_dtype = IsReal(dtype) ? DType::kFloat64 : DType::kInt64;
    HR_ASSIGN_OR_RETURN(const Tensor wide, Convert(call.device, call.in(0), wide_dtype));
    const auto print = [&](int64_t index) -> std::string {
      if (IsReal(dtype)) return absl::StrFormat("%.*f", decimals, Items<double>(wide)[index]);
      if (dtype == DType::kBool) return Items<int64_t>(wide)[index] != 0 ? "true" : "false";
      if (dtype == DType::kUint64) return absl::StrCat(Items<uint64_t>(wide)[index]);
      return absl::StrCat(Items<int64_t>(wide)[index]);
    };
    size_t bytes = 0;
    for (int64_t i = 0; i < Count(wide); ++i) bytes += print(i).size();
    return SetOutput(call, 0, NewStrings(call.device, wide.shape(), bytes, print));
  });
}

Kernel FullMatch(Setup& setup) {
  const auto pattern = std::make_shared<const RE2>(setup.attrs.String("pattern"), RE2::Quiet);
  if (!pattern->ok()) setup.attrs.Refuse(InvalidArgument("bad pattern: ", pattern->error()));
  return OnTensors([pattern](Call& call) {
    HR_ASSIGN_OR_RETURN(char* to, NewOutput(call, 0, DType::kBool, call.in(0).shape()));
    for (const std::string& text : call.in(0).strings()) {
      *to++ = RE2::FullMatch(text, *pattern) ? 1 : 0;
    }
    return Status();
  });
}

Status ShardedFilename(Call& call) {
  HR_RETURN_IF_ERROR(CheckRank(call.in(0), 0, "basename"));
  HR_ASSIGN_OR_RETURN(const int64_t shard, OneInt(call.in(1), "shard"));
  HR_ASSIGN_OR_RETURN(const int64_t shards, OneInt(call.in(2), "num_shards"));
  std::string name = absl::StrFormat("%s-%05d-of-%05d", call.in(0).strings()[0], shard, shards);
  return SetOutput(call, 0,
                   NewStrings(call.device, {}, name.size(), [&](int64_t) { return name; }));
}

}  // namespace

constinit const OpTable kStringOps = {
    {"StringJoin(inputs: N * string) -> (output: string)", Join},
    {"ReduceJoin(inputs: string, reduction_indices: int32) -> (output: string)", ReduceJoin},
    {"AsString(input: T) -> (output: string)", AsString},
    {"StaticRegexFullMatch(input: string) -> (output: bool)", FullMatch},
    {"ShardedFilename(basename: string, shard: int32, num_shards: int32) -> (filename: string)",
     Plain<ShardedFilename>},
};

}  // namespace headrace::ops
