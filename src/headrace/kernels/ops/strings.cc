// The ops on strings with which a saver names its files.
#include <re2/re2.h>

#include "absl/strings/str_format.h"
#include "headrace/kernels/ops/families.h"
#include "headrace/kernels/ops/tensors.h"
#include "headrace/kernels/ops/wrappers.h"

namespace headrace::ops {
namespace {

// A scalar is joined to every item of the others.
Status JoinItems(Call& call, const std::string& separator) {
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
}

Kernel Join(Setup& setup) {
  return OnTensors([separator = setup.attrs.String("separator", "")](Call& call) {
    return JoinItems(call, separator);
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

constexpr OpSpec kOps[] = {
    {"StringJoin(inputs: N * string) -> (output: string)", Join},
    {"StaticRegexFullMatch(input: string) -> (output: bool)", FullMatch},
    {"ShardedFilename(basename: string, shard: int32, num_shards: int32) -> (filename: string)",
     Plain<ShardedFilename>},
};

}  // namespace

std::span<const OpSpec> StringOps() { return kOps; }

}  // namespace headrace::ops
