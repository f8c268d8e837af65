// The layout of Arrow files, and the values of arrays whose offsets and indices are arbitrary.
#include <array>
#include <cstring>

#include "absl/strings/escaping.h"
#include "headrace/formats/arrow/import.h"
#include "headrace/formats/arrow/ipc_layout.h"
#include "headrace/io/file_testing.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

bool CheckArrowLayout(std::string_view bytes) {
  const MemoryFile memory(bytes, 64);
  File file = memory.Open({"memory://a.arrow", bytes.size()});
  const StatusOr<arrow::IpcLayout> layout = arrow::ReadIpcLayout(file);
  if (!layout.ok()) return false;
  for (const arrow::IpcMessage& message : layout->messages) {
    Require(message.offset <= bytes.size() && message.size <= bytes.size() - message.offset,
            "a message lies within its file");
    Require(message.kind != arrow::IpcMessage::Kind::kRows || message.number >= 0,
            "a batch has a count of rows");
  }
  return true;
}

// The bytes are the offsets of lists, those of strings, and the indices of a dictionary between
// them. Only the last offsets are made to fit, as by Arrow's quick validation.
bool CheckArrowValues(std::string_view bytes) {
  using Kind = arrow::Type::Kind;
  const auto count = static_cast<int64_t>(bytes.size() / 4) - 1;
  if (count < 1 || count > 256) return false;
  std::vector<int32_t> numbers(count + 1);
  std::memcpy(numbers.data(), bytes.data(), numbers.size() * 4);
  numbers.back() = static_cast<int32_t>(count);
  const std::vector<char> text(count, 'a');
  std::array<const void*, 3> buffers = {nullptr, numbers.data(), text.data()};
  arrow::CArray strings{.length = count, .buffer_count = 3, .buffers = buffers.data()};
  arrow::CArray indices{
      .length = count, .buffer_count = 2, .buffers = buffers.data(), .dictionary = &strings};
  arrow::CArray* items = &indices;
  const arrow::CArray lists{.length = count,
                            .buffer_count = 2,
                            .child_count = 1,
                            .buffers = buffers.data(),
                            .children = &items};
  const arrow::Type words{.kind = Kind::kDictionary,
                          .dtype = DType::kInt32,
                          .children = {{.kind = Kind::kStrings, .dtype = DType::kText, .size = 4}}};
  const ColumnPtr column =
      arrow::ImportColumn({.kind = Kind::kList, .size = 4, .children = {words}}, lists, {}).value();
  bool is_sound = true;
  for (int64_t row = 0; row < count; ++row) is_sound &= column->At(row).ok();
  return is_sound;
}

bool RunArrow(uint8_t choice, std::string_view bytes) {
  return choice % 2 == 0 ? CheckArrowLayout(bytes) : CheckArrowValues(bytes);
}

// A column "d" of one dictionary-encoded string, as pyarrow writes it.
constexpr char kArrowFileHex[] =
    "4152524f57310000ffffffff900000001000000000000a000c000600050008000a0000000001040004000000bcff"
    "ffff040000000100000014000000100018000800060007000c001000140010000000000001051400000040000000"
    "1c000000040000000000000001000000640000000800080000000400080000000c00000008000c00080007000800"
    "00000000000120000000040004000400000000000000ffffffffa800000014000000000000000c00140006000500"
    "08000c000c0000000002040014000000100000000000000008000a0000000400080000001000000000000a001800"
    "0c00040008000a0000004c0000001000000001000000000000000000000003000000000000000000000000000000"
    "00000000000000000000000008000000000000000800000000000000010000000000000000000000010000000100"
    "000000000000000000000000000000000000010000006100000000000000ffffffff880000001400000000000000"
    "0c0016000600050008000c000c0000000003040018000000080000000000000000000a0018000c00040008000a00"
    "00003c00000010000000010000000000000000000000020000000000000000000000000000000000000000000000"
    "0000000004000000000000000000000001000000010000000000000000000000000000000000000000000000ffff"
    "ffff00000000100000000c001400060008000c0010000c0000000000040048000000280000000400000001000000"
    "6001000000000000900000000000000008000000000000000000000001000000a000000000000000b00000000000"
    "00001000000000000000bcffffff040000000100000014000000100018000800060007000c001000140010000000"
    "0000010514000000400000001c000000040000000000000001000000640000000800080000000400080000000c00"
    "000008000c00080007000800000000000001200000000400040004000000d00000004152524f5731";

std::vector<Input> ArrowSeeds() {
  const std::string file = absl::HexStringToBytes(kArrowFileHex);
  const std::string stream = file.substr(8, file.rfind(std::string("\xff\xff\xff\xff\0\0\0\0", 8)));
  return {{0, file}, {0, stream}, {1, std::string("\0\0\0\0\1\0\0\0\2\0\0\0", 12)}};
}

}  // namespace

const Target kArrow = {"arrow", RunArrow, ArrowSeeds};

}  // namespace headrace::fuzz
