#include "headrace/service/lane_log.h"

#include <algorithm>

namespace headrace::service {
namespace {

void AppendVarint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<char>(value | 0x80));
  bytes.push_back(static_cast<char>(value));
}

uint64_t TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

}  // namespace

BatchRecord::BatchRecord(std::string_view encoded) {
  const uint64_t length = TakeVarint(encoded);
  encoded = encoded.substr(0, length);
  valid_rows = TakeVarint(encoded);
  bytes = TakeVarint(encoded);
  period = TakeVarint(encoded);
  const uint64_t exhausted_length = TakeVarint(encoded);
  exhausted = encoded.substr(0, exhausted_length);
  position = encoded.substr(exhausted.size());
}

std::string BatchRecord::Pack(const Position& position) {
  std::string packed;
  for (uint64_t word : position) AppendVarint(packed, word);
  return packed;
}

Position BatchRecord::Unpack(std::string_view packed) {
  Position position;
  while (!packed.empty()) position.push_back(TakeVarint(packed));
  return position;
}

LaneLog::LaneLog(uint64_t index, std::string_view position, std::string_view exhausted)
    : base_(index), first_(index) {
  Append(0, 0, 0, exhausted, position);
}

LaneLog LaneLog::Slice(uint64_t first, uint64_t end) const {
  LaneLog slice(first, PackedBefore(first));
  slice.Append(Records(first, end));
  return slice;
}

void LaneLog::Append(uint64_t valid_rows, uint64_t bytes, uint64_t period,
                     std::string_view exhausted, std::string_view position) {
  std::string numbers;
  for (uint64_t number : {valid_rows, bytes, period, uint64_t{exhausted.size()}}) {
    AppendVarint(numbers, number);
  }
  AppendVarint(bytes_, numbers.size() + exhausted.size() + position.size());
  bytes_.append(numbers).append(exhausted).append(position);
  starts_.push_back(bytes_.size());
}

void LaneLog::Append(const Output& output, const Position& after) {
  const std::vector<uint32_t>& exhausted = output.marks.exhausted;
  Append(output.valid_rows, output.value.ByteSize(), output.marks.period,
         BatchRecord::Pack({exhausted.begin(), exhausted.end()}), BatchRecord::Pack(after));
}

std::string_view LaneLog::TakeRecord(std::string_view& records) {
  std::string_view rest = records;
  const uint64_t length = TakeVarint(rest);
  if (length == 0 || length > rest.size()) return {};
  const std::string_view record = records.substr(0, records.size() - rest.size() + length);
  records.remove_prefix(record.size());
  return record;
}

bool LaneLog::Append(std::string_view records) {
  std::string_view rest = records;
  while (!TakeRecord(rest).empty()) starts_.push_back(bytes_.size() + records.size() - rest.size());
  bytes_.append(records.substr(0, records.size() - rest.size()));
  return rest.empty();
}

// The memory is moved only once half of it is forgotten, so this takes constant time for a batch.
void LaneLog::ForgetBelow(uint64_t index) {
  base_ = std::max(base_, index);
  const size_t count = base_ - first_;
  if (2 * count < starts_.size()) return;
  const size_t size = starts_[count];
  bytes_.erase(0, size);
  starts_.erase(starts_.begin(), starts_.begin() + static_cast<ptrdiff_t>(count));
  for (size_t& start : starts_) start -= size;
  first_ = base_;
}

}  // namespace headrace::service
