// Finds where the blocks of a sequential JPEG scan start.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "headrace/media/jpeg_huffman.h"

namespace headrace {

// Each counts MCUs.
struct JpegScanExtent {
  size_t total = 0;
  size_t needed = 0;            // From the first on.
  size_t restart_interval = 0;  // Or 0.
};

struct JpegBlockIndex {
  std::unique_ptr<uint8_t[]> bytes;  // The data without escapes and markers, and 32 bytes more.
  std::vector<uint32_t> starts;      // In bits, of each needed block. All its symbols are valid.
};

// `data` starts after the scan's header. Empty at any irregularity in the needed part.
std::optional<JpegBlockIndex> IndexJpegBlocks(std::string_view data,
                                              std::span<const JpegBlockTables> mcu,
                                              const JpegScanExtent& extent);

}  // namespace headrace
