// Decoding in two steps, so that the caller can choose a crop once it knows the size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "headrace/base/status.h"
#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Reads one file: ReadHeader once and then, if that succeeded, ReadPixels at most once.
// Reports a bad file as a DataError, whatever the box. Prints nothing, except that libavif's AV1
// decoder may. Borrows the file's bytes.
class ImageDecoder {
 public:
  ImageDecoder() = default;
  ImageDecoder(const ImageDecoder&) = delete;
  ImageDecoder& operator=(const ImageDecoder&) = delete;
  virtual ~ImageDecoder() = default;

  // `channels` is what the pixels should have: 1 (gray), 3 (RGB), 4 (RGBA), or 0 for what suits
  // the file, which may also be 2 (gray and alpha). Only a PNG keeps its alpha; other formats give
  // 3 for 4. Allocates nothing that grows with the size that the header claims.
  virtual StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) = 0;
  // Returns the pixels of `box`, equal to those of a whole decode. They live in `scratch`, or in
  // the file.
  virtual StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) = 0;

  // Such as "GIF". After ReadHeader it may be more exact: "animated WebP".
  virtual const char* format() const = 0;
  // After ReadHeader: how to turn the pixels, in EXIF's numbers from 1 to 8. `asked`: whether the
  // caller wants a photograph turned as its camera recorded.
  virtual int FindOrientation(std::string_view bytes, bool asked) const;
  // After ReadPixels: what was wrong with a file that could be read all the same, or else empty.
  // Damage in the rows below the box is found only after SeekAllDamage.
  virtual std::string damage() const { return {}; }
  // Call it before ReadPixels, which may then take longer.
  virtual void SeekAllDamage() {}
  // If it can, Reduce may come before ReadPixels, with a factor of 2, 4 or 8. The image then has
  // one pixel for each square of that side, or part of one, counted from its top left corner.
  virtual bool CanReduce() const { return false; }
  virtual void Reduce(int /*factor*/) {}

  // For a mask. Call it before ReadHeader, which then takes 0 channels. The pixels become the
  // numbers that the file stores, such as a palette's indices, and `channels` counts their bytes.
  virtual void KeepStoredValues() {}
  virtual DType value_type() const { return DType::kUint8; }  // Of those, after ReadHeader.

  // What the file stores, after ReadHeader. A picture's pixels always have 8 bits a channel.
  virtual int stored_bits() const { return 8; }
  virtual bool stores_cmyk() const { return false; }
  virtual bool lacks_end_marker() const { return false; }
};

// A scan of at least that many bytes is read by JpegScan, where the build has <jpegint.h>. For a
// shorter one, building its tables would cost more than they save. The pixels are the same.
std::unique_ptr<ImageDecoder> NewJpegDecoder(size_t own_scan_bytes_min = 4096);
std::unique_ptr<ImageDecoder> NewPngDecoder();
std::unique_ptr<ImageDecoder> NewWebpDecoder();
std::unique_ptr<ImageDecoder> NewBmpDecoder();
std::unique_ptr<ImageDecoder> NewGifDecoder();
// For a file that starts with P1 to P6.
std::unique_ptr<ImageDecoder> NewPnmDecoder();
// The tiles and frames of these formats state sizes of their own, which may have that many pixels.
std::unique_ptr<ImageDecoder> NewTiffDecoder(int64_t part_pixels_max);
std::unique_ptr<ImageDecoder> NewAvifDecoder(int64_t part_pixels_max);

// Picks the decoder by the file's first bytes. A DataError if there is none. `pixels_max` is the
// limit that the caller will apply to the header's size.
StatusOr<std::unique_ptr<ImageDecoder>> NewDecoderFor(std::string_view bytes,
                                                      int64_t pixels_max = kOutputPixelsMax);

inline std::span<const uint8_t> AsBytes(std::string_view bytes) {
  return {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

// Replaces `count` RGB pixels with their ITU-R BT.601 luma, packed from the same address.
void RgbToGrayInPlace(uint8_t* pixels, size_t count);
// Likewise replaces CMYK pixels, in which 255 means no ink, with RGB.
void InvertedCmykToRgbInPlace(uint8_t* pixels, size_t count);
// `rgb` may be `rgba`.
void DropAlpha(const uint8_t* rgba, size_t count, uint8_t* rgb);

// For formats that are decoded whole: `box` of the packed RGB image at `rgb`, with the channels
// of `size`. May overwrite the image.
ImageView CropDecodedRgb(uint8_t* rgb, const ImageSize& size, const Box& box);

}  // namespace headrace
