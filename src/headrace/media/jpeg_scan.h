// Reads the Huffman-coded coefficients of a sequential JPEG scan (ITU-T T.81, annex F).
//
// That is where libjpeg-turbo spends most of its time, one symbol after another, also on the
// blocks that a crop leaves out. This takes two symbols at a step, and passes over such blocks
// without working out their values.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace headrace {

// A Huffman table, as its segment has it. Borrowed.
struct JpegCodes {
  std::span<const uint8_t, 16> counts;  // Of the codes of each length, from 1.
  std::span<const uint8_t, 256> symbols;
};

// A call returns false at any irregularity in the data. The object is then of no further use, and
// the caller decodes the file with libjpeg alone.
class JpegScan {
 public:
  // A block of the MCU, the unit in which the components take turns.
  struct Block {
    int component;  // Less than 4.
    JpegCodes dc;
    JpegCodes ac;
  };
  static constexpr size_t kBlocksMax = 10;
  using Coefficients = int16_t[64];

  // Borrows `data`, which starts after the scan's header. `restart_interval` is in MCUs, or 0.
  JpegScan(std::string_view data, std::span<const Block> blocks, unsigned restart_interval);
  JpegScan(const JpegScan&) = delete;
  JpegScan& operator=(const JpegScan&) = delete;
  ~JpegScan();

  // Sets the next MCU's coefficients, row by row, in blocks that hold zeros.
  [[nodiscard]] bool Read(Coefficients* const* blocks);
  [[nodiscard]] bool Skip();

 private:
  class Table;
  struct Part {
    int component;
    const Table* dc;
    const Table* ac;
  };

  // A coefficient takes less than 32 bits, and the bit reader looks 16 bytes ahead.
  static constexpr size_t kMcuBytesMax = kBlocksMax * 64 * 4 + 16;
  static constexpr size_t kWindowBytes = 4 * kMcuBytesMax;

  const Table* TableFor(const JpegCodes& codes, bool is_dc);
  template <bool kKeep>
  bool Next(Coefficients* const* blocks);
  bool Restart();
  void FillWindow();

  std::vector<Table> tables_;
  std::vector<Part> parts_;
  std::array<uint16_t, 4> last_dc_{};
  const unsigned restart_interval_;
  unsigned mcus_since_restart_ = 0;
  unsigned restarts_ = 0;

  std::string_view rest_;  // What has not been in the window.
  bool at_marker_ = false;
  // The data without its escapes, and room to run past its end for one MCU.
  std::array<uint8_t, kWindowBytes + kMcuBytesMax> window_{};
  size_t window_bytes_ = 0;
  size_t bits_taken_ = 0;
};

}  // namespace headrace
