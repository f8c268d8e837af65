#include "headrace/media/image_testing.h"

#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <cstdlib>
#include <numeric>

#include <gtest/gtest.h>
#include <jpeglib.h>
#include <spng.h>
#include <webp/encode.h>

#include "headrace/media/image_view.h"
#include "headrace/media/simd_targets.h"
#include "hwy/targets.h"

namespace headrace {

std::ostream& operator<<(std::ostream& out, const TestImage& image) {
  return out << image.size.height << "x" << image.size.width << "x" << image.size.channels << " "
             << testing::PrintToString(std::vector<int>(image.bytes.begin(), image.bytes.end()));
}

int Between(Random& random, int low, int high) {
  return low + static_cast<int>(random.Below(high - low + 1));
}

TestImage Noise(const ImageSize& size, Random& random) {
  TestImage image{size, std::vector<uint8_t>(PackedBytes(size))};
  for (uint8_t& value : image.bytes) value = static_cast<uint8_t>(random.Next());
  return image;
}

std::vector<ImageOp> RandomOps(Random& random, int count_max, int side_max) {
  std::vector<ImageOp> ops(Between(random, 0, count_max));
  for (ImageOp& op : ops) {
    const int height = Between(random, 1, side_max);
    const int width = Between(random, 1, side_max);
    const auto kind = static_cast<Interpolation>(random.Below(3));
    const auto side = [&] { return Between(random, 0, side_max / 2); };
    const PadImage pad{side(), side(), side(), side(), static_cast<PadMode>(random.Below(4)), {7}};
    const ImageOp choices[] = {
        Resize{height, width, kind},
        Resize{1 + height / 4, 0, kind, side_max},
        CenterCrop{height, width},
        RandomResizedCrop{.height = height,
                          .width = width,
                          .scale_min = 0.01,
                          .interpolations = {kind, Interpolation::kBilinear}},
        pad,
        RandomCrop{height, width, pad, true},
        RandomFlip{0.75},
        RandomFlip{0.75, true}};
    op = choices[random.Below(std::size(choices))];
  }
  return ops;
}

std::string EncodeJpeg(const TestImage& image, const JpegOptions& options) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  uint8_t* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &data, &size);
  const int channels = image.size.channels;
  info.image_height = image.size.height;
  info.image_width = image.size.width;
  info.input_components = channels;
  info.in_color_space = channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_RGB : JCS_CMYK;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, options.quality, TRUE);
  info.optimize_coding = options.own_tables;
  if (options.ycck) jpeg_set_colorspace(&info, JCS_YCCK);
  for (int c = 0; c < channels; ++c) {
    info.comp_info[c].h_samp_factor = c == 0 ? options.horizontal_sampling : 1;
    info.comp_info[c].v_samp_factor = c == 0 ? options.vertical_sampling : 1;
  }
  info.restart_interval = options.restart_interval;
  if (options.progressive) jpeg_simple_progression(&info);
  std::vector<jpeg_scan_info> scans;
  if (options.many_scans) {
    for (int i = 0; i < 64 * channels; ++i) scans.push_back({1, {i / 64}, i % 64, i % 64, 0, 0});
    info.scan_info = scans.data();
    info.num_scans = static_cast<int>(scans.size());
  }
  jpeg_start_compress(&info, TRUE);
  for (int y = 0; y < image.size.height; ++y) {
    auto* row = const_cast<uint8_t*>(&image.bytes[y * RowBytes(image.size)]);
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(data, data + size);
  std::free(data);
  return file;
}

std::string EncodePng(int height, int width, int color_type, int bit_depth, bool interlaced,
                      std::span<const uint8_t> rows) {
  spng_ctx* context = spng_ctx_new(SPNG_CTX_ENCODER);
  spng_set_option(context, SPNG_ENCODE_TO_BUFFER, 1);
  spng_ihdr header{.width = static_cast<uint32_t>(width),
                   .height = static_cast<uint32_t>(height),
                   .bit_depth = static_cast<uint8_t>(bit_depth),
                   .color_type = static_cast<uint8_t>(color_type),
                   .interlace_method = static_cast<uint8_t>(interlaced)};
  EXPECT_EQ(spng_set_ihdr(context, &header), 0);
  if (color_type == SPNG_COLOR_TYPE_INDEXED) {
    spng_plte palette{.n_entries = 1U << bit_depth};
    for (int i = 0; i < 256; ++i) {
      palette.entries[i] = {static_cast<uint8_t>(i), static_cast<uint8_t>(255 - i), 7};
    }
    EXPECT_EQ(spng_set_plte(context, &palette), 0);
  }
  EXPECT_EQ(
      spng_encode_image(context, rows.data(), rows.size(), SPNG_FMT_RAW, SPNG_ENCODE_FINALIZE), 0);
  size_t size = 0;
  int error = 0;
  auto* data = static_cast<char*>(spng_get_png_buffer(context, &size, &error));
  std::string file(data, size);
  std::free(data);
  spng_ctx_free(context);
  return file;
}

std::string EncodeWebp(const TestImage& image, bool lossless) {
  const auto [height, width, channels] = image.size;
  uint8_t* data = nullptr;
  const size_t size = lossless
                          ? (channels == 3 ? WebPEncodeLosslessRGB : WebPEncodeLosslessRGBA)(
                                image.bytes.data(), width, height, width * channels, &data)
                          : (channels == 3 ? WebPEncodeRGB : WebPEncodeRGBA)(
                                image.bytes.data(), width, height, width * channels, 90, &data);
  std::string file(data, data + size);
  WebPFree(data);
  return file;
}

StatusOr<TestImage> RunProgram(const ImageProgram& program, const ImageInput& input,
                               uint64_t first_key) {
  std::vector<uint64_t> keys(program.ops.size());
  std::iota(keys.begin(), keys.end(), first_key);
  TestImage result;
  int calls = 0;
  const auto report = RunImageProgram(program, input, keys, [&](const ImageSize& size) {
    ++calls;
    result.size = size;
    result.bytes.assign(PackedBytes(size) * (program.normalize ? sizeof(float) : 1), 0xab);
    return reinterpret_cast<char*>(result.bytes.data());
  });
  EXPECT_EQ(calls, report.ok() ? 1 : 0);
  HR_RETURN_IF_ERROR(report.status());
  return result;
}

StatusOr<TestImage> Decode(std::string_view file, int channels) {
  return RunProgram({.decode = DecodeImage{channels}}, {file});
}

void ForEachSimdTarget(const std::function<void()>& test) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    test();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace headrace
