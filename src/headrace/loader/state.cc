#include "headrace/loader/state.h"

#include <algorithm>

#include "headrace/pipeline/identity.h"
#include "headrace/pipeline/outline.h"
#include "headrace/pipeline/value_digest.h"

namespace headrace {
namespace {

// A state of version 1 is a bare bookmark, which cannot begin with a zero.
constexpr std::string_view kMagic("\0headrace.loader", 16);
constexpr char kVersion = 3;
constexpr char kPlanVersion = 2;
constexpr size_t kChecksumDigits = 16;

std::string ChecksumOf(std::string_view bytes) {
  return absl::StrCat(absl::Hex(Fold(0, bytes), absl::kZeroPad16));
}

// Leaves out what changes the samples' values alone, and a batch size that may change.
uint64_t OutlineOf(const v1::Pipeline& pipeline, const Plan& plan) {
  v1::Pipeline outline;
  v1::Source& source = *outline.mutable_source();
  source.set_length(pipeline.source().length());
  if (pipeline.source().has_range()) *source.mutable_range() = pipeline.source().range();
  for (const v1::Stage& given : pipeline.stages()) {
    v1::Stage& stage = *outline.add_stages() = given;
    ClearWhatMayChange(stage);
    if (std::cmp_equal(outline.stages_size(), plan.resizable.id)) stage.mutable_batch()->Clear();
  }
  const v1::Source& given = pipeline.source();
  const v1::Format& format =
      given.has_indexed_files() ? given.indexed_files().format() : given.files().format();
  const uint64_t kind = MixKey(given.kind_case(), format.kind_case());
  return Fold(kind, outline.SerializeAsString());
}

// The constants of a source of files are its paths, and numbers about them.
void DescribeFiles(const service::JobSpec& spec, v1::LoaderState& state) {
  const v1::Source& source = spec.job.pipeline().source();
  if (!source.has_files() && !source.has_indexed_files() && !source.has_image_files()) return;
  const std::span<const std::string> paths = spec.constants.end()[-2].As<Tensor>()->strings();
  size_t shared = 0;
  if (source.has_image_files()) {
    state.set_folder(std::string(spec.constants[0].As<Blob>()->data.view()));
  } else {
    const auto [first, last] = std::ranges::minmax(paths);
    shared = first.rfind('/', std::ranges::mismatch(first, last).in1 - first.begin() - 1) + 1;
    state.set_folder(first.substr(0, shared));
  }
  uint64_t names = Fold(0, spec.constants.back().As<Tensor>()->data().view());
  for (std::string_view path : paths) names = Fold(names, path.substr(shared));
  state.set_names(names);
}

StatusOr<v1::LoaderState> ParseState(const std::string& bytes) {
  Status damaged = InvalidArgument("the state is damaged");
  v1::LoaderState saved;
  if (!bytes.starts_with(kMagic)) {
    if (!saved.mutable_bookmark()->ParseFromString(bytes)) return damaged;
    return saved;
  }
  if (bytes.size() < kMagic.size() + 2 + kChecksumDigits) return damaged;
  const int version = static_cast<uint8_t>(bytes[kMagic.size()]);
  const size_t first = kMagic.size() + (version < 3 ? 1 : 2);
  if (version > kVersion) {
    return InvalidArgument("the state has format version ", version,
                           ", and this Headrace reads up to ", int{kVersion}, "; use a newer one");
  }
  const std::string checked = bytes.substr(0, bytes.size() - kChecksumDigits);
  if (!bytes.ends_with(ChecksumOf(checked)) || !saved.ParseFromString(checked.substr(first))) {
    return damaged;
  }
  return saved;
}

}  // namespace

StateCodec::StateCodec(const service::JobSpec& spec, const Plan& plan)
    : pipeline_(spec.job.pipeline()), has_plan_v1_(plan.is_v1) {
  ours_.set_seed(spec.job.seed());
  ours_.set_outline(OutlineOf(pipeline_, plan));
  ours_.set_lanes(plan.lanes);
  *ours_.mutable_data() = spec.data.value_or(v1::DataIdentity());
  DescribeFiles(spec, ours_);
}

std::string StateCodec::Save(v1::Bookmark bookmark) const {
  v1::LoaderState state = ours_;
  *state.mutable_bookmark() = std::move(bookmark);
  const std::string bytes = std::string(kMagic) + kVersion +
                            (has_plan_v1_ ? char{1} : kPlanVersion) + state.SerializeAsString();
  return bytes + ChecksumOf(bytes);
}

StatusOr<v1::Bookmark> StateCodec::Load(const std::string& bytes, bool moved) const {
  HR_ASSIGN_OR_RETURN(const v1::LoaderState saved, ParseState(bytes));
  if (!bytes.starts_with(kMagic)) return saved.bookmark();
  const auto other = [](const auto&... why) {
    return InvalidArgument("the state is of another job: ", why...);
  };
  if (saved.seed() != ours_.seed()) {
    return other("the seed was ", saved.seed(), " and is now ", ours_.seed());
  }
  if (saved.outline() != ours_.outline()) return other("the source or the stages differ");
  if (saved.lanes() != ours_.lanes()) {
    return other("it had ", saved.lanes(), " lanes and now has ", ours_.lanes());
  }
  if (saved.names() != ours_.names()) return other("the files' names, sizes or labels differ");
  if (saved.folder() != ours_.folder() && !moved) {
    return other("the files were in ", saved.folder(), " and are now in ", ours_.folder(),
                 " (if it is the same data, pass moved = true)");
  }
  HR_RETURN_IF_ERROR(CheckSameData(saved.data(), ours_.data(), pipeline_.source(), moved));
  return saved.bookmark();
}

bool MayBeStateOf(const std::string& bytes, const v1::Pipeline& pipeline) {
  if (!bytes.starts_with(kMagic)) return !pipeline.source().has_indexed_files();
  const StatusOr<v1::LoaderState> saved = ParseState(bytes);
  const StatusOr<Plan> plan = PlanPipeline(pipeline, {});
  return saved.ok() && plan.ok() && saved->outline() == OutlineOf(pipeline, *plan);
}

bool HasPlanV1(const std::string& bytes) {
  const StatusOr<v1::LoaderState> saved = ParseState(bytes);
  if (!saved.ok()) return false;
  if (bytes.starts_with(kMagic) && bytes[kMagic.size()] >= 3) return bytes[kMagic.size() + 1] == 1;
  // What version 1 planned without lanes is still planned so.
  return saved->bookmark().lanes_size() > 0;
}

uint32_t LanesOf(const std::string& bytes) {
  const StatusOr<v1::LoaderState> saved = ParseState(bytes);
  return saved.ok() ? std::max<uint32_t>(saved->lanes(), saved->bookmark().lanes_size()) : 0;
}

}  // namespace headrace
