// Lets a JpegScan stand in for libjpeg's Huffman decoder. Only jpeg_decoder.cc includes this, since
// it is compiled with or without libjpeg's private header. Without, libjpeg reads every scan
// itself.
#pragma once

#include <algorithm>
#include <array>
#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <optional>
#include <span>
#include <vector>

#include <jpeglib.h>

#include <jerror.h>
#ifndef HEADRACE_WITHOUT_JPEGINT
#include <jpegint.h>
#endif

#include "headrace/media/jpeg_idct.h"
#include "headrace/media/jpeg_scan.h"

namespace headrace {

// Of the pixels that a block of the component is decoded to.
inline int JpegBlockSide(const jpeg_component_info& component) {
#if JPEG_LIB_VERSION >= 70
  return component.DCT_h_scaled_size;
#else
  return component.DCT_scaled_size;
#endif
}

#ifdef HEADRACE_WITHOUT_JPEGINT

class JpegScanHooks {
 public:
  static void TakeOverScan(jpeg_decompress_struct& /*info*/, JDIMENSION /*rows*/) {}
  static bool has_own_scan() { return false; }
};

#else

static_assert(D_MAX_BLOCKS_IN_MCU <= JpegScan::kBlocksMax);

// The decompressor's client_data must point to it. If the JpegScan fails, libjpeg's error handler
// is called, which jumps out of the hooks. So they own nothing that has a destructor.
class JpegScanHooks {
 public:
  // Does so if the file has a single Huffman-coded scan, of which the first `rows` will be read.
  // Call it once the crop is set: libjpeg has then checked the scan's tables, and read none of its
  // data.
  void TakeOverScan(jpeg_decompress_struct& info, JDIMENSION rows) {
    if (jpeg_has_multiple_scans(&info) || info.arith_code) return;
    std::vector<JpegScan::Block> blocks;
    for (const int member : std::span(info.MCU_membership, info.blocks_in_MCU)) {
      const jpeg_component_info& component = *info.cur_comp_info[member];
      const uint64_t wanted = CoefficientsThatCount(*component.quant_table);
      blocks.push_back({member, CodesOf(info.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                        CodesOf(info.ac_huff_tbl_ptrs[component.ac_tbl_no]), wanted});
      const bool fits = JpegBlockSide(component) == 4 && (wanted & ~kFirst4x4) == 0;
      own_idcts_[component.component_index] = fits ? FindJpegIdct4x4() : nullptr;
    }
    // libjpeg may read the next band early, to interpolate colours.
    const size_t band_height = DCTSIZE / info.scale_denom * info.max_v_samp_factor;
    const size_t bands = (rows + 2 * info.max_v_samp_factor + band_height - 1) / band_height;
    const size_t mcu_rows = std::min<size_t>(bands * McuRowsInBand(info), info.MCU_rows_in_scan);
    scan_.emplace(std::string_view(reinterpret_cast<const char*>(info.src->next_input_byte),
                                   info.src->bytes_in_buffer),
                  blocks,
                  JpegScanExtent{size_t{info.MCU_rows_in_scan} * info.MCUs_per_row,
                                 mcu_rows * info.MCUs_per_row, info.restart_interval});
    info.entropy->decode_mcu = OnSkippedMcu;
    info.coef->decompress_data = OnBand;
  }

  bool has_own_scan() const { return scan_.has_value(); }

 private:
  static constexpr uint64_t kFirst4x4 = 0x0f0f0f0f;

  static uint64_t CoefficientsThatCount(const JQUANT_TBL& table) {
    uint64_t bits = 0;
    for (int i = 0; i < DCTSIZE2; ++i) bits |= uint64_t{table.quantval[i] != 0} << i;
    return bits;
  }

  static JpegCodes CodesOf(const JHUFF_TBL* table) {
    return {std::span(table->bits).subspan<1>(), table->huffval};
  }

  // A band is what libjpeg calls an iMCU row.
  static JDIMENSION McuRowsInBand(const jpeg_decompress_struct& info) {
    return info.comps_in_scan > 1 ? 1 : info.cur_comp_info[0]->v_samp_factor;
  }

  static JpegScanHooks& Of(j_decompress_ptr info) {
    return *static_cast<JpegScanHooks*>(info->client_data);
  }

  static void Skip(j_decompress_ptr info, size_t mcus) {
    if (!Of(info).scan_->Skip(mcus)) ERREXIT(info, JWRN_HUFF_BAD_CODE);
  }

  // For the bands that jpeg_skip_scanlines passes over.
  static boolean OnSkippedMcu(j_decompress_ptr info, JBLOCKROW* /*blocks*/) {
    Skip(info, 1);
    return TRUE;
  }

  // Writes the cropped samples of the next band to `planes`, which has rows for each component.
  static int OnBand(j_decompress_ptr info, JSAMPIMAGE planes) {
    const JDIMENSION first_row = info->input_iMCU_row * McuRowsInBand(*info);
    const JDIMENSION rows = std::min(McuRowsInBand(*info), info->MCU_rows_in_scan - first_row);
    const JDIMENSION end = std::min(info->master->last_iMCU_col + 1, info->MCUs_per_row);
    for (JDIMENSION row = 0; row < rows; ++row) {
      Skip(info, info->master->first_iMCU_col);
      for (JDIMENSION column = info->master->first_iMCU_col; column < end;) {
        const std::span<JpegScan::Coefficients> blocks = Of(info).scan_->Read(end - column);
        if (blocks.empty()) ERREXIT(info, JWRN_HUFF_BAD_CODE);
        WriteMcus(info, blocks, row, column, planes);
        column += blocks.size() / info->blocks_in_MCU;
      }
      Skip(info, info->MCUs_per_row - end);
    }
    ++info->output_iMCU_row;
    if (++info->input_iMCU_row < info->total_iMCU_rows) return JPEG_ROW_COMPLETED;
    info->inputctl->finish_input_pass(info);
    return JPEG_SCAN_COMPLETED;
  }

  // The first of the MCUs is in `row` of the band and `column` of the image.
  static void WriteMcus(j_decompress_ptr info, std::span<JpegScan::Coefficients> blocks,
                        JDIMENSION row, JDIMENSION column, JSAMPIMAGE planes) {
    size_t place = 0;  // In the MCU.
    for (jpeg_component_info* component : std::span(info->cur_comp_info, info->comps_in_scan)) {
      const int side = JpegBlockSide(*component);
      const int width = component->MCU_width;
      const JpegIdct4x4 own_idct = Of(info).own_idcts_[component->component_index];
      const inverse_DCT_method_ptr idct = info->idct->inverse_DCT[component->component_index];
      for (int within = 0; within < component->MCU_blocks; ++within, ++place) {
        // The MCUs at the edges have blocks outside the image.
        const JDIMENSION y = row + within / width;
        if (info->input_iMCU_row * component->v_samp_factor + y >= component->height_in_blocks)
          continue;
        JSAMPARRAY rows = planes[component->component_index] + y * side;
        JDIMENSION x = column * width + within % width;
        for (size_t i = place; i < blocks.size() && x < component->width_in_blocks;
             i += info->blocks_in_MCU, x += width) {
          const JDIMENSION left = (x - info->master->first_iMCU_col * width) * side;
          if (own_idct != nullptr) {
            own_idct(blocks[i].values, component->quant_table->quantval, rows, left);
          } else {
            idct(info, component, blocks[i].values, rows, left);
          }
        }
      }
    }
  }

  std::optional<JpegScan> scan_;
  std::array<JpegIdct4x4, MAX_COMPONENTS> own_idcts_{};  // Null where libjpeg's is used.
};

#endif

}  // namespace headrace
