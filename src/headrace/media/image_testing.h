// Makes inputs for the image tests and runs programs on them.
#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/base/random.h"
#include "headrace/base/status.h"
#include "headrace/media/image_program.h"

namespace headrace {

struct TestImage {
  ImageSize size;
  std::vector<uint8_t> bytes;  // Exactly as long as needed, so that sanitizers see overruns.

  ImageInput input() const {
    return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, size};
  }
  friend bool operator==(const TestImage&, const TestImage&) = default;
};

std::ostream& operator<<(std::ostream& out, const TestImage& image);

// In [low, high].
int Between(Random& random, int low, int high);
TestImage Noise(const ImageSize& size, Random& random);
// Up to `count_max` operations of any kind, whose sides are at most `side_max`.
std::vector<ImageOp> RandomOps(Random& random, int count_max, int side_max);

struct JpegOptions {
  int horizontal_sampling = 2;  // Of the first component; the others have 1.
  int vertical_sampling = 2;
  bool progressive = false;
  bool many_scans = false;  // One for each coefficient of each component.
  bool ycck = false;
  int restart_interval = 0;
  int quality = 100;
  bool own_tables = false;  // Huffman tables made for the image, and not the usual ones.
};

// 1, 3 and 4 channels are gray, RGB and CMYK.
std::string EncodeJpeg(const TestImage& image, const JpegOptions& options = {});
// `rows` are as PNG stores them. Palette entry i is (i, 255 - i, 7).
std::string EncodePng(int height, int width, int color_type, int bit_depth, bool interlaced,
                      std::span<const uint8_t> rows);
// Takes 3 or 4 channels.
std::string EncodeWebp(const TestImage& image, bool lossless);

// Validates and runs. The key of ops[i] is first_key + i.
StatusOr<TestImage> RunProgram(const ImageProgram& program, const ImageInput& input,
                               uint64_t first_key = 0);
StatusOr<TestImage> Decode(std::string_view file, int channels = 3);

// Calls `test` with each SIMD target that this CPU can run in force.
void ForEachSimdTarget(const std::function<void()>& test);

}  // namespace headrace
