#include "headrace/formats/registry.h"

#include <algorithm>
#include <set>

#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr uint64_t kDefaultRecordBytes = uint64_t{1} << 30;
constexpr uint64_t kDefaultDecompressedBytes = uint64_t{1} << 40;

std::vector<FormatKind>& RegisteredFormats() {
  static auto* kinds = new std::vector<FormatKind>;
  return *kinds;
}

const google::protobuf::FieldDescriptor* FieldOfFormat(const FormatKind& kind) {
  return v1::Format::descriptor()->FindFieldByNumber(kind.number);
}

}  // namespace

const std::string& FormatKind::name() const { return FieldOfFormat(*this)->name(); }

bool RegisterFormat(FormatKind kind) {
  std::vector<FormatKind>& kinds = RegisteredFormats();
  const auto place = std::ranges::lower_bound(kinds, kind.number, {}, &FormatKind::number);
  kinds.insert(place, std::move(kind));
  return true;
}

const std::vector<FormatKind>& FormatKinds() { return RegisteredFormats(); }

StatusOr<const FormatKind*> FindFormat(const v1::Format& format) {
  const auto found = std::ranges::find(FormatKinds(), format.kind_case(), &FormatKind::number);
  if (found != FormatKinds().end()) return &*found;
  return InvalidArgument("the files' format is unknown; choose a format in the v1::Format message");
}

Status CheckLimits(v1::Format::Limits& limits) {
  if (limits.record_bytes() == 0) limits.set_record_bytes(kDefaultRecordBytes);
  if (limits.decompressed_bytes() == 0) limits.set_decompressed_bytes(kDefaultDecompressedBytes);
  if (!limits.has_nesting()) limits.set_nesting(kNestingMax);
  if (limits.nesting() >= 1 && std::cmp_less_equal(limits.nesting(), kNestingMax)) return {};
  return InvalidArgument("max_depth must be at least 1 and at most ", kNestingMax, ", not ",
                         limits.nesting());
}

Status CheckFormat(v1::Format& format) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  Status status = CheckLimits(*format.mutable_limits());
  if (kind->check) status.Update(kind->check(format));
  return WithContext(status, kind->name());
}

Status CheckDistinct(const char* argument,
                     const google::protobuf::RepeatedPtrField<std::string>& names) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (seen.insert(name).second) continue;
    return InvalidArgument(argument, " must list each name once and none twice, but repeats ",
                           Quoted(name));
  }
  return {};
}

StatusOr<Match> SniffByReading(ByteReader& bytes, const v1::Format& format) {
  HR_ASSIGN_OR_RETURN(const FormatKind* kind, FindFormat(format));
  const StatusOr<std::unique_ptr<RecordReader>> reader = kind->open(bytes, format, {});
  const Status status = reader.ok() ? (*reader)->Next().status() : reader.status();
  if (absl::IsDataLoss(status)) return Match::kNone;
  HR_RETURN_IF_ERROR(status);
  return Match::kCertain;
}

StatusOr<const FormatKind*> SniffFormat(const File& file, const v1::Format& common) {
  const FormatKind* best = nullptr;
  Match best_match = Match::kNone;
  Status failure;
  for (const FormatKind& kind : FormatKinds()) {
    if (!kind.sniff || best_match == Match::kCertain) continue;
    v1::Format format = common;
    v1::Format::GetReflection()->MutableMessage(&format, FieldOfFormat(kind));
    HR_RETURN_IF_ERROR(CheckFormat(format));
    ByteReader bytes(file);
    const StatusOr<Match> match = kind.sniff(bytes, format);
    failure.Update(match.status());
    if (!match.ok() && !absl::IsDataLoss(match.status())) break;
    if (match.value_or(Match::kNone) <= best_match) continue;
    best = &kind;
    best_match = *match;
  }
  if (best) return best;
  failure.Update(DataError("its format cannot be told; pass --format"));
  return WithContext(failure, RedactUrl(file.info().path));
}

}  // namespace headrace
