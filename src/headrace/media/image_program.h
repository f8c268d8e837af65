// A run of image operations, carried out as one so that no pixel is computed and then dropped.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headrace/base/status.h"

namespace headrace {

// Decodes a file, whose content tells its format, to 8 bits a channel.
struct DecodeImage {
  int channels = 3;  // 1 (gray) or 3 (RGB). Alpha is dropped.
  int64_t pixels_max = int64_t{1} << 28;
  bool exif_orientation = false;  // Turns the image upright before any other operation.
  bool strict = false;            // Refuses a file with damage that the decoder could pass over.
};

// Bilinear with antialiasing. With `width` 0, `height` is the new length of the shorter side.
struct Resize {
  int height = 0;
  int width = 0;
};

// An image smaller than the crop is padded with black.
struct CenterCrop {
  int height = 0;
  int width = 0;
};

// Resizes a random box, whose share of the area and aspect ratio lie in the given ranges.
struct RandomResizedCrop {
  int height = 0;
  int width = 0;
  double scale_min = 0.08;
  double scale_max = 1;
  double ratio_min = 3.0 / 4;
  double ratio_max = 4.0 / 3;
};

// Mirrors left and right.
struct RandomFlip {
  double probability = 0.5;
};

// Gives float32 (pixel / 255 - mean) / deviation. Each list has one value, or one a channel.
struct Normalize {
  std::vector<float> mean;
  std::vector<float> deviation;
  bool channels_first = false;
};

using ImageOp = std::variant<Resize, CenterCrop, RandomResizedCrop, RandomFlip>;

struct ImageProgram {
  std::optional<DecodeImage> decode;
  std::vector<ImageOp> ops;
  std::optional<Normalize> normalize;
};

struct ImageSize {
  int height = 0;
  int width = 0;
  int channels = 0;

  friend bool operator==(const ImageSize&, const ImageSize&) = default;
};

// An encoded file if the program decodes; otherwise packed uint8 rows of `size`, 1 to 4 channels.
struct ImageInput {
  std::string_view bytes;
  ImageSize size;
};

// Returns room for the packed result: a byte a value, or an aligned float if the program
// normalises. The room must not overlap the input.
using ImageDestination = std::function<StatusOr<char*>(const ImageSize&)>;

// Runs a program whose parameters stages/image/ has checked. ops[i] draws from keys[i]. Calls
// `destination` once on success. An unreadable or oversized image is a DataError, whatever the
// operations, returned without calling `destination`. If a file was read in spite of damage, sets
// `damage` to what that was; damage below the last row that is needed can go unseen. The result is
// the same as from running the operations one program at a time. Thread-safe.
Status RunImageProgram(const ImageProgram& program, const ImageInput& input,
                       std::span<const uint64_t> keys, const ImageDestination& destination,
                       std::string* damage = nullptr);

}  // namespace headrace
