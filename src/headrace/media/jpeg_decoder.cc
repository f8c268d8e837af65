#include <algorithm>
#include <csetjmp>
#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <span>

#include <jpeglib.h>

#include <jerror.h>

#include "headrace/media/image_decoder.h"
#include "headrace/media/jpeg_scan_hooks.h"

namespace headrace {
namespace {

// Encoders write about ten scans. Each costs a sweep over the image yet may take a few bytes.
constexpr int kScansMax = 100;

// Warnings about metadata or stray bytes, after which every pixel is still decoded.
bool IsHarmless(int warning) {
  return warning == JWRN_EXTRANEOUS_DATA || warning == JWRN_JFIF_MAJOR ||
         warning == JWRN_ADOBE_XFORM || warning == JWRN_NOT_SEQUENTIAL ||
         warning == JWRN_BOGUS_PROGRESSION;
}

// Compressed data escapes its 0xff bytes, so the marker cannot occur there by chance.
bool HasEndMarker(std::string_view scans) {
  constexpr std::string_view kEndOfImage = "\xff\xd9";
  return scans.ends_with(kEndOfImage) || scans.find(kEndOfImage) != std::string_view::npos;
}

// libjpeg does all the work, except that a JpegScan may stand in for its Huffman decoder.
//
// Decoding stops after the crop's last row, and yet the crop must not decide if a file is accepted.
// A file of several scans is always read whole. In a single scan, libjpeg goes on after any damage
// but the file's end, which it cannot meet before an end marker. So only a file without that marker
// has to be read to its last row.
class JpegDecoder final : public ImageDecoder, private JpegScanHooks {
 public:
  explicit JpegDecoder(size_t own_scan_bytes_min) : own_scan_bytes_min_(own_scan_bytes_min) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = static_cast<JpegScanHooks*>(this);
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  ~JpegDecoder() override { jpeg_destroy_decompress(&info_); }

  const char* format() const override { return "JPEG"; }

  StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) override {
    HR_RETURN_IF_ERROR(Guarded([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_read_header(&info_, TRUE);
    }));
    if (!HasEndMarker(bytes.substr(bytes.size() - info_.src->bytes_in_buffer))) {
      // Only Huffman's decoder tells whether it has had all the data that it needs.
      if (jpeg_has_multiple_scans(&info_) || info_.arith_code) return Truncated();
      lacks_end_ = reads_all_rows_ = true;
    }
    if (info_.num_components == 2 || info_.num_components > 4) {
      return DataError("a JPEG with ", info_.num_components, " components is not supported");
    }
    channels = channels == 1 || (channels == 0 && info_.num_components == 1) ? 1 : 3;
    // Colour goes to gray by way of RGB: the file's own luma differs where a channel is clipped.
    if (info_.num_components == 4) {
      info_.out_color_space = JCS_CMYK;
    } else {
      info_.out_color_space = info_.num_components == 1 && channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    }
    bytes_ = bytes;
    channels_ = channels;
    return ImageSize{static_cast<int>(info_.image_height), static_cast<int>(info_.image_width),
                     channels};
  }

  StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) override {
    StatusOr<ImageView> pixels = Decode(box, scratch);
    if (pixels.ok() || !has_own_scan()) return pixels;
    // JpegScan gave up. libjpeg decodes the file again, and decides whether it is damaged.
    JpegDecoder plain(SIZE_MAX);
    HR_RETURN_IF_ERROR(plain.ReadHeader(bytes_, channels_).status());
    plain.reads_all_rows_ = reads_all_rows_;
    if (info_.scale_denom > 1) plain.Reduce(static_cast<int>(info_.scale_denom));
    pixels = plain.Decode(box, scratch);
    std::ranges::copy(plain.warning_, warning_);
    return pixels;
  }

  std::string damage() const override {
    if (warning_[0] != '\0') return absl::StrCat("damaged JPEG: ", warning_);
    return lacks_end_ ? "damaged or truncated JPEG: it has no end marker" : "";
  }
  void SeekAllDamage() override { reads_all_rows_ = true; }
  bool CanReduce() const override { return true; }
  void Reduce(int factor) override { info_.scale_denom = factor; }

  bool stores_cmyk() const override { return info_.num_components == 4; }
  bool lacks_end_marker() const override { return lacks_end_; }

 private:
  StatusOr<ImageView> Decode(const Box& box, Scratch& scratch) {
    JDIMENSION left = 0;
    HR_RETURN_IF_ERROR(Guarded([&] {
      if (info_.scale_denom > 1) DropFineDetail();
      jpeg_start_decompress(&info_);
      const Interval columns = ColumnsToDecode(box.columns);
      left = columns.begin;
      JDIMENSION width = columns.length;
      jpeg_crop_scanline(&info_, &left, &width);  // Moves `left` back to the start of a block.
    }));
    if (info_.src->bytes_in_buffer >= own_scan_bytes_min_) {
      TakeOverScan(info_, reads_all_rows_ ? info_.output_height : box.rows.end());
    }

    // libjpeg-turbo writes aligned rows with stores that bypass the cache, and the next step would
    // have to fetch them from memory. So every row starts at an odd multiple of 8.
    const size_t stride_bytes = (info_.output_width * info_.output_components + 15) / 16 * 16;
    uint8_t* rows = scratch.Reserve(stride_bytes * (box.rows.length + 1) + 8) + 8;
    HR_RETURN_IF_ERROR(Guarded([&] {
      if (box.rows.begin > 0) jpeg_skip_scanlines(&info_, box.rows.begin);
      for (int y = 0; y < box.rows.length; ++y) ReadRow(rows + y * stride_bytes);
      const JDIMENSION rest = info_.output_height - info_.output_scanline;
      if (!reads_all_rows_ || rest == 0 || jpeg_has_multiple_scans(&info_)) return;
      // Asked to skip the last row too, libjpeg would read nothing.
      if (rest > 1) jpeg_skip_scanlines(&info_, rest - 1);
      ReadRow(rows + box.rows.length * stride_bytes);
    }));

    uint8_t* pixels = rows + (box.columns.begin - left) * info_.output_components;
    for (int y = 0; y < box.rows.length; ++y) {
      uint8_t* row = pixels + y * stride_bytes;
      // JPEG files store the inks inverted, following Photoshop.
      if (info_.output_components == 4) InvertedCmykToRgbInPlace(row, box.columns.length);
      if (info_.output_components > 1 && channels_ == 1) RgbToGrayInPlace(row, box.columns.length);
    }
    return ImageView{pixels, {box.rows.length, box.columns.length, channels_}, stride_bytes};
  }

  // A block that is reduced to n pixels a side can show only its first n by n coefficients. This
  // takes the others to be zero, whoever reads the scan, so that a JpegScan can leave them out. So
  // it does with the last of 4 by 4, of which a resize keeps little, and which comes much later.
  void DropFineDetail() {
    jpeg_calc_output_dimensions(&info_);
    for (int slot = 0; slot < NUM_QUANT_TBLS; ++slot) {
      int side = 0;
      for (const auto& component : std::span(info_.comp_info, info_.num_components)) {
        if (component.quant_tbl_no == slot) side = std::max(side, JpegBlockSide(component));
      }
      JQUANT_TBL* table = info_.quant_tbl_ptrs[slot];
      if (side == 0 || table == nullptr) continue;
      for (int i = 0; i < DCTSIZE2; ++i) {
        if (i / DCTSIZE >= side || i % DCTSIZE >= side) table->quantval[i] = 0;
      }
      if (side == 4) table->quantval[3 * DCTSIZE + 3] = 0;
    }
  }

  void ReadRow(uint8_t* row) {
    if (jpeg_read_scanlines(&info_, &row, 1) != 1) ERREXIT(&info_, JERR_INPUT_EOF);
  }

  // libjpeg treats the sides of a crop as the sides of the image, which changes the pixels near
  // them. Returns `wanted` with enough margin to hide that.
  Interval ColumnsToDecode(Interval wanted) const {
    const int width = static_cast<int>(info_.output_width);
    if (MaySmoothBlocks()) return {0, width};
    // Subsampled colour is interpolated from its neighbours.
    const int margin = info_.max_h_samp_factor == 1 ? 0 : 2 * info_.max_h_samp_factor;
    const int begin = std::max(wanted.begin - margin, 0);
    return {begin, std::min(wanted.end() + margin, width) - begin};
  }

  // libjpeg guesses coefficients that a progressive file leaves unfinished from the blocks nearby.
  bool MaySmoothBlocks() const {
    if (info_.coef_bits == nullptr) return false;
    return std::any_of(info_.coef_bits, info_.coef_bits + info_.num_components, [](auto& missing) {
      return std::ranges::any_of(missing, [](int bits) { return bits != 0; });
    });
  }

  // libjpeg's error handler must not return, and an exception cannot portably pass through C, so
  // it jumps back here. `calls` must therefore own nothing that has a destructor.
  template <typename Calls>
  Status Guarded(const Calls& calls) {
    if (setjmp(on_error_) != 0) return Failure();
    calls();
    return {};
  }

  static Status Truncated() { return DataError("truncated JPEG: the file ends before the image"); }

  Status Failure() {
    if (info_.input_scan_number > kScansMax) {
      return DataError("the JPEG has more than ", kScansMax, " scans");
    }
    if (met_file_end_) return Truncated();
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) {
      return Error(StatusCode::kResourceExhausted, "out of memory for a JPEG");
    }
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), message);
    return DataError("damaged or unsupported JPEG: ", message);
  }

  static JpegDecoder& Owner(j_common_ptr info) {
    return static_cast<JpegDecoder&>(*static_cast<JpegScanHooks*>(info->client_data));
  }

  [[noreturn]] static void OnError(j_common_ptr info) { std::longjmp(Owner(info).on_error_, 1); }

  // After a warning of damage, libjpeg goes on and makes up pixels.
  static void OnMessage(j_common_ptr info, int level) {
    if (level >= 0 || IsHarmless(info->err->msg_code)) return;
    JpegDecoder& self = Owner(info);
    if (info->err->msg_code == JWRN_JPEG_EOF) {
      // Huffman's decoder looks ahead, so it may not need what is missing. If so, it warns again.
      self.met_file_end_ = true;
      if (self.lacks_end_) return;
    }
    if (self.met_file_end_) OnError(info);
    if (self.warning_[0] == '\0') info->err->format_message(info, self.warning_);
  }

  static void OnProgress(j_common_ptr info) {
    if (Owner(info).info_.input_scan_number > kScansMax) OnError(info);
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_error_{};
  std::string_view bytes_;
  int channels_ = 0;
  bool lacks_end_ = false;  // It has a single Huffman-coded scan, and no end marker.
  bool reads_all_rows_ = false;
  bool met_file_end_ = false;
  char warning_[JMSG_LENGTH_MAX] = {};  // The first of damage.

  const size_t own_scan_bytes_min_;
};

}  // namespace

std::unique_ptr<ImageDecoder> NewJpegDecoder(size_t own_scan_bytes_min) {
  return std::make_unique<JpegDecoder>(own_scan_bytes_min);
}

}  // namespace headrace
