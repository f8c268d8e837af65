#include "headrace/compat/tf_data/importer/replayable_input.h"

#include "headrace/compat/tf_data/importer/dataset.h"

namespace headrace::compat::importer {

StatusOr<uint64_t> ReadChunk(Cursor& input, const Window& limits, Samples& out,
                             const Context& context) {
  const size_t first = out.size();
  uint64_t bytes = 0;
  while (const uint64_t count = limits.Room(out.size() - first, bytes)) {
    const size_t before = out.size();
    HR_RETURN_IF_ERROR(input.Read(count, out, context));
    for (size_t i = before; i < out.size(); ++i) bytes += out[i].value.ByteSize();
    if (out.size() < before + count) break;
  }
  return bytes;
}

StatusOr<std::optional<ReplayableInput::Item>> ReplayableInput::Next(const Context& context) {
  if (taken_ == chunk_.size() && !ended_) {
    auto mark = std::make_shared<Mark>(Mark{returned_});
    input_->Save(mark->position);
    mark_ = std::move(mark);
    chunk_.clear();
    taken_ = 0;
    HR_RETURN_IF_ERROR(ReadChunk(*input_, limits_, chunk_, context).status());
    ended_ = chunk_.empty();
  }
  if (ended_) return std::nullopt;
  return Item{std::move(chunk_[taken_++]), returned_++, mark_};
}

void ReplayableInput::Save(const Mark* oldest, Position& position) const {
  if (!oldest && taken_ < chunk_.size()) oldest = mark_.get();
  position.insert(position.end(),
                  {returned_, ended_ ? 1U : 0U, oldest ? oldest->number : returned_});
  if (oldest) {
    position.insert(position.end(), oldest->position.begin(), oldest->position.end());
  } else if (!ended_) {
    input_->Save(position);
  }
}

Status ReplayableInput::Restore(PositionReader& position, const Context& context,
                                const std::function<Status(Item)>& visit) {
  const uint64_t returned = position.Next();
  const bool ended = position.Next() != 0;
  returned_ = position.Next();
  if (returned_ > returned) return PositionMismatch();
  if (returned_ < returned || !ended) HR_RETURN_IF_ERROR(input_->Restore(position, context));
  while (returned_ < returned) {
    HR_ASSIGN_OR_RETURN(std::optional<Item> item, Next(context));
    if (!item) return PositionMismatch();
    HR_RETURN_IF_ERROR(visit(*std::move(item)));
  }
  ended_ = ended;
  return {};
}

}  // namespace headrace::compat::importer
