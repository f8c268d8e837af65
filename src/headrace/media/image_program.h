// A run of image operations, carried out as one so that no pixel is computed and then dropped.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headrace/base/status.h"
#include "headrace/media/image_step.h"
#include "headrace/media/image_view.h"
#include "headrace/media/pixel_op.h"
#include "headrace/tensor/tensor.h"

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

// Gives (pixel / 255 - mean) / deviation. Each list has one value, or one a channel.
struct Normalize {
  std::vector<float> mean;
  std::vector<float> deviation;
  bool channels_first = false;
  DType dtype = DType::kFloat32;
};

using PixelOpPtr = std::shared_ptr<const PixelOp>;

// Consecutive operations other than PixelOps are planned together: see image_plan.h.
using ImageOp = std::variant<Resize, CenterCrop, RandomResizedCrop, RandomFlip, PixelOpPtr>;

struct ImageProgram {
  std::optional<DecodeImage> decode;
  std::vector<ImageOp> ops;
  std::optional<Normalize> normalize;
};

// An encoded file if the program decodes; otherwise packed uint8 rows of `size`, 1 to 4 channels.
struct ImageInput {
  std::string_view bytes;
  ImageSize size;
};

// Returns room for the packed result: a byte a value, or aligned values of its type if the program
// normalises. The room must not overlap the input.
using ImageDestination = std::function<StatusOr<char*>(const ImageSize&)>;

// What a run of a program came across.
struct ImageReport {
  // What was wrong with a file that was read all the same. Damage below the last row that is needed
  // can go unseen.
  std::string damage;
  ImageSize input;               // Of the whole image, decoded and upright.
  std::vector<ImageStep> steps;  // From `input` to the result.
};

// Runs a program whose parameters stages/image/ has checked. ops[i] draws from keys[i]. Calls
// `destination` once on success. An unreadable or oversized image is a DataError, whatever the
// operations, returned without calling `destination`. The result is the same as from running the
// operations one program at a time. Thread-safe.
StatusOr<ImageReport> RunImageProgram(const ImageProgram& program, const ImageInput& input,
                                      std::span<const uint64_t> keys,
                                      const ImageDestination& destination);

}  // namespace headrace
