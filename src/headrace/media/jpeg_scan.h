// Reads the Huffman-coded coefficients of a sequential JPEG scan (ITU-T T.81, annex F).
//
// That is where libjpeg-turbo spends most of its time, one symbol after another, also on the
// blocks that a crop leaves out. This first finds where the blocks start (jpeg_block_index.h). It
// then reads only the wanted ones, many at a time, so that none waits for another.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "headrace/media/jpeg_block_index.h"
#include "headrace/media/jpeg_huffman.h"

namespace headrace {

// A call fails if the needed part of the data has any irregularity, or has been used up.
// The caller then decodes the file with libjpeg alone.
class JpegScan {
 public:
  // A block of the MCU, the unit in which the components take turns.
  struct Block {
    int component;  // Less than 4.
    JpegCodes dc;
    JpegCodes ac;
    // A bit for each coefficient, row by row. The others may stay zero.
    uint64_t wanted = UINT64_MAX;
  };
  static constexpr size_t kBlocksMax = 10;
  // A block's, row by row, and then room for what is read past its end.
  struct alignas(16) Coefficients {
    int16_t values[64 + 8];
  };

  // `data` starts after the scan's header.
  JpegScan(std::string_view data, std::span<const Block> blocks, const JpegScanExtent& extent);
  JpegScan(const JpegScan&) = delete;
  JpegScan& operator=(const JpegScan&) = delete;
  ~JpegScan();

  // Returns the blocks of 1 to `mcus_max` further MCUs, which last until the next call, or none.
  std::span<Coefficients> Read(size_t mcus_max);
  [[nodiscard]] bool Skip(size_t mcus);

 private:
  class Values;
  struct Unfinished;
  struct Part {
    int component;
    const Values* dc;
    const Values* ac;
    uint8_t wanted;  // How many coefficients, in the order of the file.
  };

  static constexpr size_t kBatchBlocks = 128;  // They fit in the first-level cache.

  // Calls `found` with the part of each block of the next MCUs, its DC, and where its ACs start.
  template <typename Found>
  bool Pass(size_t mcus, const Found& found);

  std::vector<Values> tables_;
  std::vector<Part> parts_;
  std::optional<JpegBlockIndex> index_;
  size_t next_block_ = 0;
  std::array<uint16_t, 4> last_dc_{};
  const size_t restart_interval_;
  size_t mcus_since_restart_ = 0;
  std::array<Coefficients, kBatchBlocks> batch_;
};

}  // namespace headrace
