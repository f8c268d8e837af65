#include "headrace/sources/share_reader.h"

#include <algorithm>
#include <utility>

#include "headrace/pipeline/mix_schedule.h"
#include "headrace/pipeline/reach.h"
#include "headrace/pipeline/repeated_inputs.h"
#include "headrace/tensor/length.h"

namespace headrace {
namespace {

constexpr double kMixLengthMax = 0x1p48;

}  // namespace

// Inputs with equal stages must not draw equal numbers.
Context ShareReader::Inner(Context context) const {
  context.seed = MixKey(context.seed, input_.key);
  context.window = WindowRead::kNone;
  return context;
}

Status ShareReader::ReadChunk(MixPosition::Input& at, uint64_t count, const Context& context) {
  if (!cursor_) cursor_ = input_.open(part_, pass_);
  HR_RETURN_IF_ERROR(WithContext(cursor_->Read(count, chunk_, Inner(context)), input_.label));
  Reach reach;
  cursor_->FindReach(reach);
  at.reach_pass = reach.pass;
  at.reach_count = reach.count;
  if (chunk_.empty()) return {};
  at.chunk = count;
  at.used = at.digest = 0;
  for (Sample& sample : chunk_) {
    MarkNamedInput(sample, at.key, number_, mix_.inputs.size());
  }
  return mix_.has_by ? MeasureChunk(context) : Status();
}

Status ShareReader::MeasureChunk(const Context& context) {
  uint64_t bytes = 1;
  lengths_.clear();
  for (Sample& sample : chunk_) {
    uint64_t& length = lengths_.emplace_back();
    HR_RETURN_IF_ERROR(Attempt(sample, context, [&]() -> Status {
      HR_ASSIGN_OR_RETURN(length, Measure(sample, context));
      return {};
    }));
    bytes += sample.value.ByteSize();
  }
  const uint64_t most = input_.reads_ahead ? std::min(kReadChunk, 2 * chunk_.size()) : 1;
  next_chunk_ = std::clamp<uint64_t>(mix_.chunk_bytes * chunk_.size() / bytes, 1, most);
  return {};
}

StatusOr<uint64_t> ShareReader::Measure(Sample& sample, const Context& context) const {
  constexpr char kName[] = "mix(by=)";
  HR_RETURN_IF_ERROR(mix_.describer->Materialize(sample, kName, context.scratch));
  const StatusOr<Element*> field = FindField(sample.value, mix_.by);
  if (!field.ok()) return mix_.describer->Annotate(field.status(), kName, sample);
  const std::optional<SampleLength> length = LengthOf(**field);
  if (length && length->is_integer && length->value >= 0 && length->value <= kMixLengthMax) {
    return static_cast<uint64_t>(length->value);
  }
  return mix_.describer->Annotate(DataError((*field)->Describe(), " gives no length"), kName,
                                  sample);
}

Sample ShareReader::Take(MixPosition::Input& at) {
  const uint64_t used = at.used.value_or(0);
  const uint64_t length = mix_.has_by ? lengths_[used] : 0;
  ++at.samples;
  at.units += length;
  at.counted += std::max<uint64_t>(1, length);  // Or empty samples could hold up the rest for ever.
  at.digest = MixKey(at.digest, chunk_[used].key);
  at.used = used + 1;
  Sample sample = std::move(chunk_[used]);
  if (used + 1 < chunk_.size()) return sample;
  // A repeat has its pass in the period's upper half, and ranges of indices in the lower.
  const uint64_t period = Marks().period;
  if (const uint64_t pass = (period >> 32) + (period & UINT32_MAX); pass > at.pass) {
    at.pass = pass;
    at.before_pass = at.samples - DivideUp(chunk_.size() + 1, 2);
  }
  CloseChunk(at, mix_.has_by ? next_chunk_ : 0);
  return sample;
}

Status ShareReader::SkipGiven(MixPosition::Input& at, const Context& context) {
  const uint64_t counted = at.counted;
  for (; at.skip > 0; --at.skip) {
    if (!at.used) HR_RETURN_IF_ERROR(ReadChunk(at, std::min(at.skip, kReadChunk), context));
    if (!at.used) return DataError("mix: an input has fewer samples than before it was dropped");
    Take(at);
  }
  at.counted = counted;
  return {};
}

void ShareReader::CloseChunk(MixPosition::Input& at, uint64_t next_chunk) {
  chunk_.clear();
  at.chunk = next_chunk;
  at.used.reset();
  at.digest = 0;
  at.inner.clear();
  cursor_->Save(at.inner);
}

Status ShareReader::Restore(MixPosition::Input& at, const Context& context) {
  if (at.inner.empty() && !at.used) return {};
  PositionReader inner(at.inner);
  cursor_ = input_.open(part_, pass_);
  HR_RETURN_IF_ERROR(cursor_->Restore(inner, Inner(context)));
  if (!at.used) return {};
  const uint64_t used = *std::exchange(at.used, std::nullopt);
  const uint64_t digest = at.digest;
  HR_RETURN_IF_ERROR(ReadChunk(at, at.chunk, context));
  if (chunk_.empty() && used == 0) return {};
  if (used >= chunk_.size() || Digest(std::span(chunk_).first(used)) != digest) {
    return DataError("mix: an input gave other samples when it was read again; the data changed, ",
                     "or a stage before mix() is not deterministic");
  }
  at.used = used;
  at.digest = digest;
  return {};
}

LaneMarks ShareReader::Marks() const {
  LaneMarks marks;
  if (cursor_) cursor_->Mark(marks);
  return marks;
}

Status ShareReader::End(MixPosition::Input& at, const Context& context) {
  // Only a share that has given a sample, or has ended before, has saved a place.
  const bool is_empty = at.inner.empty();
  CloseChunk(at, 0);
  cursor_ = nullptr;
  if (!is_empty || !input_.never_ends || !mix_.stops_at_first) return {};
  // One lane is enough to look, since the merge cannot end the mix without it.
  return part_ == 0 ? CheckOtherShares(context) : Status();
}

Status ShareReader::CheckOtherShares(const Context& context) const {
  Context looking = Inner(context);
  looking.skips = nullptr;
  looking.flaws = nullptr;
  for (uint32_t part = 1; part < input_.shares.size() && !input_.rotates; ++part) {
    Samples first;
    const CursorPtr cursor = input_.open(part, pass_);
    HR_RETURN_IF_ERROR(WithContext(cursor->Read(1, first, looking), input_.label));
    if (!first.empty()) return {};
  }
  return EmptyRepeatedInput(input_.label);
}

}  // namespace headrace
