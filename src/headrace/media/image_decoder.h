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

  // Allocates nothing that grows with the size claimed. The result has the `channels` asked for.
  virtual StatusOr<ImageSize> ReadHeader(std::string_view bytes, int channels) = 0;
  // Returns the pixels of `box`, equal to those of a whole decode. They live in `scratch`.
  virtual StatusOr<ImageView> ReadPixels(const Box& box, Scratch& scratch) = 0;
};

// The argument changes only the speed: for a shorter scan, JpegScan's tables do not pay.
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
