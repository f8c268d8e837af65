// Decoding in two steps, so that the caller can choose a crop once it knows the size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "headrace/base/status.h"
#include "headrace/media/image_program.h"
#include "headrace/media/image_view.h"

namespace headrace {

// Reads one file: ReadHeader once and then, if that succeeded, ReadPixels at most once.
// Reports a bad file as a DataError and prints nothing. Borrows the file's bytes.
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
  // Returns the pixels of `box`, equal to those of a whole decode. They live in `scratch`.
  virtual StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) = 0;

  // What the file stores, after ReadHeader. The pixels always have 8 bits a channel.
  virtual int stored_bits() const { return 8; }
  virtual bool stores_cmyk() const { return false; }
};

// A scan of at least that many bytes is read by JpegScan, where the build has <jpegint.h>. For a
// shorter one, building its tables would cost more than they save. The pixels are the same.
std::unique_ptr<ImageDecoder> NewJpegDecoder(size_t own_scan_bytes_min = 4096);
std::unique_ptr<ImageDecoder> NewPngDecoder();
std::unique_ptr<ImageDecoder> NewWebpDecoder();

// Picks the decoder by the file's first bytes. A DataError if there is none.
StatusOr<std::unique_ptr<ImageDecoder>> NewDecoderFor(std::string_view bytes);

// Replaces `count` RGB pixels with their ITU-R BT.601 luma, packed from the same address.
void RgbToGrayInPlace(uint8_t* pixels, size_t count);

// For formats that are decoded whole: `box` of the packed RGB image at `rgb`, with the channels
// of `size`. May overwrite the image.
ImageView CropDecodedRgb(uint8_t* rgb, const ImageSize& size, const Box& box);

}  // namespace headrace
