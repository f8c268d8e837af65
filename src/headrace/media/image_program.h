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
  // Decodes a JPEG at 1/2, 1/4 or 1/8 of its size, if the first resize shrinks it at least as much.
  // Only crops and flips may come before that resize. Sizes, draws and steps stay as they are.
  bool reduce = false;
};

// Bilinear and bicubic are antialiased. With `width` 0, `height` is the new length of the shorter
// side, unless the longer would then pass `side_max`.
struct Resize {
  int height = 0;
  int width = 0;
  Interpolation interpolation = Interpolation::kBilinear;
  std::optional<int> side_max;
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
  std::vector<Interpolation> interpolations = {Interpolation::kBilinear};  // One is drawn.
};

// Adds so many pixels on each side. A negative number takes them away.
struct PadImage {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
  PadMode mode = PadMode::kConstant;
  std::vector<uint8_t> fill = {0};  // One level, or one for each channel.
};

// Pads, and cuts out a box at a random place.
struct RandomCrop {
  int height = 0;
  int width = 0;
  PadImage pad;
  bool pad_if_needed = false;  // Adds what an axis lacks to both of its ends.
};

// Mirrors left and right, or top and bottom.
struct RandomFlip {
  double probability = 0.5;
  bool vertical = false;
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
using ImageOp = std::variant<Resize, CenterCrop, RandomResizedCrop, PadImage, RandomCrop,
                             RandomFlip, PixelOpPtr>;

// Whether all results of `op` have one height and width, whatever the input's.
bool SetsSize(const ImageOp& op);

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
// operations one program at a time, except that DecodeImage::reduce needs its resize in the same
// program, and is an InvalidArgument without it. Thread-safe.
StatusOr<ImageReport> RunImageProgram(const ImageProgram& program, const ImageInput& input,
                                      std::span<const uint64_t> keys,
                                      const ImageDestination& destination);

}  // namespace headrace
