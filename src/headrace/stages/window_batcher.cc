#include "headrace/stages/window_batcher.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace {

StatusOr<SampleLength> WindowBatching::Measure(Sample& sample, const Context& context) const {
  const auto annotate = [&](const Status& status) {
    return describer.Annotate(status, name, sample);
  };
  StatusOr<Element> result;
  const Element* measured = &sample.value;
  if (measure) {
    HR_RETURN_IF_ERROR(describer.Enter(context, *measure, sample));
    result = measure->Map(sample.value, context.Key(sample.key, stage));
    const Status status = result.ok() ? result->Materialize(context.scratch) : result.status();
    if (!status.ok()) return annotate(status);
    measured = &*result;
  } else {
    HR_RETURN_IF_ERROR(describer.Materialize(sample, name, context.scratch));
  }
  if (field) {
    const StatusOr<Element*> item = FindField(sample.value, field);
    if (!item.ok()) return annotate(item.status());
    measured = *item;
  }
  const std::optional<SampleLength> length = LengthOf(*measured);
  if (!length || !(length->is_integer || takes_floats)) {
    return annotate(DataError(measured->Describe(), " gives no length"));
  }
  if (length->value >= 0 && std::isfinite(length->value)) return *length;
  return annotate(DataError(length->value, " gives no length"));
}

Status WindowBatchCursor::Read(size_t count, Samples& out, const Context& context) {
  for (; count > 0; --count) {
    HR_ASSIGN_OR_RETURN(std::optional<Group> group,
                        context.part ? Next(context.WithoutPart()) : Next(context));
    if (!group) break;
    HR_ASSIGN_OR_RETURN(out.emplace_back(),
                        group->batcher->CollatePart(std::move(group->rows), context));
    if (group->is_filler) out.back().valid_rows = 0;
  }
  return {};
}

void WindowBatchCursor::Mark(LaneMarks& marks) const {
  HoldsWindow() ? window_.marks().MarkAfter(window_.samples(), marks) : input().Mark(marks);
}

void WindowBatchCursor::Save(Position& position) const {
  HoldsWindow() ? window_.SaveOpen({taken_, digest_, extent_.Word()}, position)
                : window_.SaveClosed(position);
}

Status WindowBatchCursor::Restore(PositionReader& position, const Context& context) {
  HR_ASSIGN_OR_RETURN(const WindowReader::Progress saved, window_.Restore(position, context));
  if (saved.taken > 0) OpenWindow();
  if (const auto extent = WindowExtent::FromWord(saved.length); extent.IsBefore(batching_.changes))
    extent_ = extent;
  for (uint64_t i = 0; i < saved.taken; ++i) {
    HR_ASSIGN_OR_RETURN(const std::optional<Group> group, Next(context));
    if (!group || taken_ != i + 1) return WindowDiffers(batching_.name);
  }
  return saved.digest == digest_ ? Status() : WindowDiffers(batching_.name);
}

void WindowBatchCursor::Release(const Batcher& batcher, std::vector<Samples> batches) {
  const size_t first = ready_.size();
  for (Samples& rows : batches) {
    Group group{.batcher = &batcher, .is_filler = rows.empty()};
    group.rows = group.is_filler ? Samples(ready_[first].rows) : std::move(rows);
    ready_.push_back(std::move(group));
  }
}

StatusOr<std::optional<WindowBatchCursor::Group>> WindowBatchCursor::Next(const Context& context) {
  while (ready_.empty()) {
    if (input_ended_) return std::nullopt;
    HR_RETURN_IF_ERROR(context.Check());
    if (!window_open_) OpenWindow();
    HR_RETURN_IF_ERROR(ReadSome(context));
  }
  Group group = std::move(ready_.front());
  ready_.pop_front();
  ++taken_;
  digest_ = Digest(group.rows, digest_);
  return group;
}

void WindowBatchCursor::OpenWindow() {
  window_.Open();
  window_open_ = true;
  taken_ = digest_ = 0;
  extent_ = {};
}

uint64_t WindowBatchCursor::Room() const {
  if (const uint64_t length = extent_.samples)
    return std::min(kReadChunk, length - std::min(length, window_.samples()));
  const uint64_t room = window_.Room();
  return room == 0 && window_.samples() < batching_.window.samples_max && NeedsMore() ? 1 : room;
}

Status WindowBatchCursor::ReadSome(const Context& context) {
  const uint64_t count = Room();
  Samples samples;
  HR_RETURN_IF_ERROR(input().Read(count, samples, context));
  input_ended_ = samples.size() < count;
  uint64_t bytes = 0;
  for (Sample& sample : samples) {
    HR_ASSIGN_OR_RETURN(const SampleLength length, batching_.Measure(sample, context));
    bytes += sample.value.ByteSize();
    HR_RETURN_IF_ERROR(Add(std::move(sample), length, context));
  }
  window_.Add(samples.size(), bytes);
  if (!input_ended_ && Room() > 0) return {};
  window_open_ = false;
  if (extent_.samples == 0) extent_ = {window_.samples(), batching_.changes};
  Flush();
  return {};
}

}  // namespace headrace
