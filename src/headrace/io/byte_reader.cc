#include "headrace/io/byte_reader.h"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

class CountedStream final : public ByteStream {
 public:
  CountedStream(std::unique_ptr<ByteStream> input, uint64_t& count)
      : input_(std::move(input)), count_(count) {}

  StatusOr<Buffer> Next() override {
    HR_ASSIGN_OR_RETURN(Buffer chunk, input_->Next());
    count_ += chunk.size();
    return chunk;
  }

 private:
  std::unique_ptr<ByteStream> input_;
  uint64_t& count_;
};

// The bytes that a ByteReader had buffered, followed by the rest of its stream.
class JoinedStream final : public ByteStream {
 public:
  JoinedStream(Buffer first, std::unique_ptr<ByteStream> rest)
      : first_(std::move(first)), rest_(std::move(rest)) {}

  StatusOr<Buffer> Next() override {
    if (first_.size() > 0 || !rest_) return std::exchange(first_, {});
    return rest_->Next();
  }

 private:
  Buffer first_;
  std::unique_ptr<ByteStream> rest_;  // Null if it has ended.
};

}  // namespace

Status ByteReader::Open() {
  if (stream_) return {};
  HR_ASSIGN_OR_RETURN(auto stream, file_.Stream({*file_offset_, ahead_until_}));
  stream_ = std::make_unique<CountedStream>(std::move(stream), *file_offset_);
  return {};
}

StatusOr<Buffer> ByteReader::NextChunk() {
  if (ended_) return Buffer();
  HR_RETURN_IF_ERROR(file_.CheckCancelled());
  HR_RETURN_IF_ERROR(Open());
  HR_ASSIGN_OR_RETURN(Buffer chunk, stream_->Next());
  ended_ = chunk.size() == 0;
  return chunk;
}

Status ByteReader::Fill(size_t count) {
  while (held_.size() < count) {
    HR_ASSIGN_OR_RETURN(Buffer chunk, NextChunk());
    if (chunk.size() == 0) break;
    if (held_.empty()) {
      buffer_ = std::move(chunk);
      held_ = buffer_.view();
      continue;
    }
    const size_t size = held_.size() + chunk.size();
    size_t start = held_.data() - buffer_.data();
    if (start + size > buffer_.size()) {
      Buffer larger = Buffer::Allocate(size + held_.size());
      CopyBytes(held_, larger.data());
      buffer_ = std::move(larger);
      start = 0;
    }
    CopyBytes(chunk.view(), buffer_.data() + start + held_.size());
    held_ = {buffer_.data() + start, size};
  }
  return {};
}

StatusOr<Buffer> ByteReader::Take(size_t count) {
  if (!filtered_ && file().size)
    count = std::min(count, *file().size - std::min(*file().size, offset_));
  HR_ASSIGN_OR_RETURN(const Buffer taken, HeapAllocator().Allocate(count));
  size_t done = 0;
  while (done < count) {
    HR_ASSIGN_OR_RETURN(std::string_view bytes, Peek());
    if (bytes.empty()) break;
    bytes = bytes.substr(0, count - done);
    CopyBytes(bytes, taken.data() + done);
    Consume(bytes.size());
    done += bytes.size();
  }
  return taken.Slice(0, done);
}

Status ByteReader::Seek(uint64_t offset) {
  if (!filtered_ && offset > *file_offset_ && offset - *file_offset_ > file_.SeekCostBytes() &&
      !ended_) {
    offset_ = *file_offset_ = std::min(offset, file().size.value_or(offset));
    stream_ = nullptr;
    held_ = {};
  }
  while (offset_ < offset) {
    HR_ASSIGN_OR_RETURN(const std::string_view bytes, Peek());
    if (bytes.empty()) break;
    Consume(std::min<uint64_t>(bytes.size(), offset - offset_));
  }
  return {};
}

void ByteReader::SetExcerpt(uint64_t offset, Buffer bytes) {
  stream_ = nullptr;
  ended_ = true;
  offset_ = offset;
  buffer_ = std::move(bytes);
  held_ = buffer_.view();
}

Status ByteReader::AddFilter(const Filter& filter) {
  if (!ended_) HR_RETURN_IF_ERROR(Open());
  if (std::exchange(ended_, false)) stream_ = nullptr;
  auto rest = std::make_unique<JoinedStream>(Buffer::CopyOf(held_), std::move(stream_));
  HR_ASSIGN_OR_RETURN(stream_, filter(std::move(rest)));
  filtered_ = true;
  offset_ = 0;
  held_ = {};
  return {};
}

}  // namespace headrace
