// Ops that split, measure and rewrite text. They know the cases and spaces of ASCII only.
#include <farmhash.h>
#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "headrace/ops/families.h"
#include "headrace/ops/strided.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr size_t kNone = std::string_view::npos;

using Pieces = std::vector<std::string_view>;

// Gives a sparse matrix with a row for each string.
Status SplitAll(Call& call,
                absl::FunctionRef<void(std::string_view, std::string_view, Pieces&)> split) {
  HR_RETURN_IF_ERROR(CheckRank(call.in(0), 1, "the input"));
  HR_ASSIGN_OR_RETURN(const std::string_view separator, OneString(call.in(1), "the separator"));
  Pieces pieces;
  std::vector<int64_t> indices;
  Shape shape = {0, 0};
  for (const std::string& text : call.in(0).strings()) {
    const int64_t before = std::ssize(pieces);
    split(text, separator, pieces);
    const int64_t count = std::ssize(pieces);
    HR_RETURN_IF_ERROR(
        CheckBytes(call.device, DType::kBytes, {count}, count * sizeof(std::string)));
    for (int64_t i = 0; i < count - before; ++i) indices.insert(indices.end(), {shape[0], i});
    shape = {shape[0] + 1, std::max(shape[1], count - before)};
  }
  HR_RETURN_IF_ERROR(SetInts(call, 0, Type::kInt64, {std::ssize(pieces), 2}, indices));
  HR_RETURN_IF_ERROR(SetOutput(call, 1, StringsOf(call.device, {std::ssize(pieces)}, pieces)));
  return SetInts(call, 2, Type::kInt64, {2}, shape);
}

bool IsSpace(char letter) { return absl::ascii_isspace(letter); }

// In these two, a negative number of `cuts` is no limit.
void SplitAtSpaces(std::string_view text, int64_t cuts, Pieces& pieces) {
  const char* const end = text.end();
  const char* at = cuts == 0 ? text.begin() : std::find_if_not(text.begin(), end, IsSpace);
  for (; cuts != 0 && at != end; cuts -= cuts > 0 ? 1 : 0) {
    const char* stop = std::find_if(at, end, IsSpace);
    pieces.emplace_back(at, stop);
    at = std::find_if_not(stop, end, IsSpace);
  }
  if (cuts == 0) pieces.emplace_back(at, end);
}

void SplitAt(std::string_view text, std::string_view separator, int64_t cuts, Pieces& pieces) {
  for (size_t at = text.find(separator); cuts != 0 && at != kNone; at = text.find(separator)) {
    pieces.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
    if (cuts > 0) --cuts;
  }
  pieces.push_back(text);
}

Kernel SplitStringsAt(Setup& setup) {
  return OnTensors([cuts = setup.attrs.Int("maxsplit", -1)](Call& call) {
    return SplitAll(call, [&](std::string_view text, std::string_view separator, Pieces& pieces) {
      separator.empty() ? SplitAtSpaces(text, cuts, pieces)
                        : SplitAt(text, separator, cuts, pieces);
    });
  });
}

// With no `separators`, each byte is a piece.
void SplitAtAny(std::string_view text, std::string_view separators, bool skips_empty,
                Pieces& pieces) {
  if (separators.empty() || text.empty()) {
    for (const char& byte : text) pieces.emplace_back(&byte, 1);
    return;
  }
  for (size_t start = 0; start <= text.size();) {
    const size_t stop = std::min(text.find_first_of(separators, start), text.size());
    if (stop > start || !skips_empty) pieces.push_back(text.substr(start, stop - start));
    start = stop + 1;
  }
}

Kernel SplitByBytes(Setup& setup) {
  return OnTensors([skips_empty = setup.attrs.Bool("skip_empty", true)](Call& call) {
    return SplitAll(call, [&](std::string_view text, std::string_view separators, Pieces& pieces) {
      SplitAtAny(text, separators, skips_empty, pieces);
    });
  });
}

// `change` makes no string longer.
Kernel Changing(void (*change)(std::string*)) {
  return OnTensors([change](Call& call) {
    const Tensor& input = call.in(0);
    return SetOutput(call, 0,
                     NewStrings(call.device, input.shape(), input.ByteSize(), [&](int64_t index) {
                       std::string text = input.strings()[index];
                       change(&text);
                       return text;
                     }));
  });
}

template <void (*kChange)(std::string*)>
Kernel ChangeCase(Setup& setup) {
  setup.attrs.Require(setup.attrs.String("encoding", "").empty(), "encoding", "empty, for ASCII");
  return Changing(kChange);
}

Kernel Strip(Setup& /*setup*/) { return Changing(absl::StripAsciiWhitespace); }

Kernel Length(Setup& setup) {
  const std::string unit = setup.attrs.String("unit", "BYTE");
  setup.attrs.Require(unit == "BYTE" || unit == "UTF8_CHAR", "unit", "BYTE or UTF8_CHAR");
  return OnTensors([in_bytes = unit == "BYTE"](Call& call) {
    const auto starts_letter = [](char byte) { return (byte & 0xc0) != 0x80; };
    std::vector<int64_t> lengths;
    for (const std::string& text : call.in(0).strings()) {
      lengths.push_back(in_bytes ? std::ssize(text) : std::ranges::count_if(text, starts_letter));
    }
    return SetInts(call, 0, Type::kInt32, call.in(0).shape(), lengths);
  });
}

// A negative position counts from the end, and a negative length takes the rest.
Status CutAll(Call& call) {
  HR_RETURN_IF_ERROR(CheckSameShape(call.in(1).shape(), call.in(2).shape()));
  HR_ASSIGN_OR_RETURN(const Ints positions, Ints::Of(call.in(1), "pos"));
  HR_ASSIGN_OR_RETURN(const Ints lengths, Ints::Of(call.in(2), "len"));
  HR_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call.in(0).shape(), call.in(1).shape()));
  HR_RETURN_IF_ERROR(CheckShape(shape));
  HR_RETURN_IF_ERROR(
      CheckBytes(call.device, DType::kBytes, shape, Count(shape) * sizeof(std::string)));
  Pieces pieces;
  const auto add_piece = [&](int64_t /*index*/, int64_t in_texts, int64_t cut) {
    const std::string_view text = call.in(0).strings()[in_texts];
    const int64_t start = positions[cut] + (positions[cut] < 0 ? std::ssize(text) : 0);
    if (start < 0 || start > std::ssize(text)) {
      return InvalidArgument("the position ", positions[cut], " is outside ", Quoted(text));
    }
    pieces.push_back(text.substr(start, lengths[cut]));
    return Status();
  };
  HR_RETURN_IF_ERROR(ForEachBroadcast(shape, call.in(0).shape(), call.in(1).shape(), add_piece));
  return SetOutput(call, 0, StringsOf(call.device, shape, pieces));
}

Kernel Substring(Setup& setup) {
  setup.attrs.Require(setup.attrs.String("unit", "BYTE") == "BYTE", "unit", "BYTE");
  return OnTensors(CutAll);
}

Kernel Replace(Setup& setup) {
  const auto pattern = std::make_shared<const RE2>(setup.attrs.String("pattern"), RE2::Quiet);
  const std::string rewrite = setup.attrs.String("rewrite");
  if (std::string fault; !pattern->ok()) {
    setup.attrs.Refuse(InvalidArgument("bad pattern: ", pattern->error()));
  } else if (!pattern->CheckRewriteString(rewrite, &fault)) {
    setup.attrs.Refuse(InvalidArgument("bad rewrite: ", fault));
  }
  return OnTensors([=, is_global = setup.attrs.Bool("replace_global", true)](Call& call) {
    const Shape& shape = call.in(0).shape();
    std::vector<std::string> texts;
    size_t bytes = 0;
    for (const std::string& old : call.in(0).strings()) {
      // RE2 cannot be stopped midway, so the longest result that is possible must fit.
      const size_t bytes_max = bytes + (old.size() + 1) * (rewrite.size() + 1);
      HR_RETURN_IF_ERROR(CheckBytes(call.device, DType::kBytes, shape, bytes_max));
      std::string& text = texts.emplace_back(old);
      is_global ? RE2::GlobalReplace(&text, *pattern, rewrite)
                : RE2::Replace(&text, *pattern, rewrite);
      bytes += sizeof(std::string) + text.size();
    }
    return SetOutput(call, 0, Tensor(DType::kBytes, shape, std::move(texts)));
  });
}

Kernel HashBucket(Setup& setup) {
  const int64_t buckets = setup.attrs.Int("num_buckets");
  if (buckets < 1) setup.attrs.Refuse(InvalidArgument("the attr 'num_buckets' must be positive"));
  return OnTensors([buckets](Call& call) {
    HR_RETURN_IF_ERROR(NewOutput(call, 0, DType::kInt64, call.in(0).shape()).status());
    uint64_t* to = Items<uint64_t>(call.outputs[0].tensor());
    for (const std::string& text : call.in(0).strings()) {
      *to++ = util::Fingerprint64(text.data(), text.size()) % buckets;
    }
    return Status();
  });
}

}  // namespace

constinit const OpTable kTextOps = {
    {"StringSplitV2(input: string, sep: string) -> (indices: int64, values: string, shape: int64)",
     SplitStringsAt},
    {"StringSplit(input: string, delimiter: string) -> "
     "(indices: int64, values: string, shape: int64)",
     SplitByBytes},
    {"StringLower(input: string) -> (output: string)", ChangeCase<absl::AsciiStrToLower>},
    {"StringUpper(input: string) -> (output: string)", ChangeCase<absl::AsciiStrToUpper>},
    {"StringStrip(input: string) -> (output: string)", Strip},
    {"StringLength(input: string) -> (output: int32)", Length},
    {"Substr(input: string, pos: T, len: T) -> (output: string)", Substring},
    {"StaticRegexReplace(input: string) -> (output: string)", Replace},
    {"StringToHashBucketFast(input: string) -> (output: int64)", HashBucket},
};

}  // namespace headrace::ops
