// What a record holds: Example messages and images.
#include <google/protobuf/text_format.h>

#include <filesystem>
#include <fstream>

#include "headrace/formats/example/elements.h"
#include "headrace/media/image_decoder.h"
#include "headrace/media/image_testing.h"
#include "headrace/media/mask_decoder.h"
#include "headrace/proto/pipeline.pb.h"
#include "target.h"

namespace headrace::fuzz {
namespace {

using namespace std::string_literals;

std::vector<v1::ExampleFeature> Features(const char* text) {
  v1::Stage::ParseExample stage;
  Require(google::protobuf::TextFormat::ParseFromString(text, &stage), text);
  std::vector features(stage.features().begin(), stage.features().end());
  Require(example::Validate(features).ok(), text);
  return features;
}

bool RunExample(uint8_t choice, std::string_view bytes) {
  static const std::vector<v1::ExampleFeature> choices[] = {
      Features("features [{ name: 'n' type: INT64 shape: -1 }, { name: 's' type: TEXT },"
               "{ name: 'x' type: FLOAT32 shape: [-1, 2] in_sequence: true }]"),
      Features("features [{ name: 'n' type: INT64 shape: 3 fill { integers: [1, 2, 3] } },"
               "{ name: 's' shape: -1 fill {} }, { name: 'y' fill { strings: 'y' } }]")};
  const Buffer record = Buffer::Adopt(std::string(bytes));
  const bool is_whole = example::ParseAll(record, HeapAllocator()).ok();
  example::Columns columns(choices[choice % std::size(choices)]);
  if (!columns.Add(record.view()).ok()) return false;
  const bool has_sample = example::MakeSample(columns, record, HeapAllocator()).ok();
  Require(columns.Add(record.view()).ok(), "a record can be added twice");
  const Buffer* const records[] = {&record, &record};
  Require(example::MakeBatch(columns, records, HeapAllocator()).ok() == has_sample,
          "what makes a sample makes a batch");
  return is_whole && has_sample;
}

std::vector<Input> ExampleSeeds() {
  const auto part = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const auto named = [&](const std::string& name, const std::string& value) {
    return part(1, part(1, name) + part(2, value));
  };
  const std::string integers = named("n", part(3, "\x08\x05" + part(1, "\xac\x02\x01")));
  const std::string text = named("s", part(1, part(1, "text")));
  const std::string step = part(1, part(2, "\x0d...." + part(1, "....")));
  const std::string record = part(1, integers + text) + part(2, named("x", step + step));
  return {{0, record}, {1, record}};
}

bool RunImage(uint8_t choice, std::string_view bytes) {
  const std::vector<ImageOp> ops[] = {
      {}, {CenterCrop{5, 9}}, {RandomResizedCrop{4, 4}, RandomFlip{1}}, {Resize{3, 7}}};
  const DecodeImage decode{.channels = choice & 4 ? 1 : 3,
                           .pixels_max = 1 << 14,
                           .exif_orientation = !(choice & 8),
                           .strict = (choice & 16) != 0};
  DecodeImage reduced = decode;
  reduced.reduce = (choice & 32) != 0 && (choice & 3) >= 2;
  const StatusOr<TestImage> image = RunProgram({reduced, ops[choice & 3]}, {bytes}, choice);
  Require(image.ok() || absl::IsDataLoss(image.status()), "a bad image is a DataError");
  Require(RunProgram({decode}, {bytes}).ok() == image.ok(), "no crop decides if a file is read");
  return image.ok();
}

std::vector<Input> ImageSeeds() {
  Random random(1);
  const TestImage rgb = Noise({9, 10, 3}, random);
  const std::string tiff = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  std::string png = EncodePng(9, 10, 2, 8, false, rgb.bytes);
  const std::string files[] = {EncodeJpeg(rgb).insert(2, "\xff\xe1\0\x22"s + "Exif\0\0"s + tiff),
                               EncodeJpeg(rgb, {.progressive = true, .restart_interval = 1}),
                               EncodeJpeg(Noise({3, 3, 1}, random)),
                               EncodeJpeg(Noise({3, 3, 4}, random), {.ycck = true}),
                               png.insert(png.size() - 12, "\0\0\0\x1a"s + "eXIf" + tiff + "...."),
                               EncodePng(4, 8, 3, 2, true, std::span(rgb.bytes).first(8)),
                               EncodePng(2, 2, 4, 16, false, std::span(rgb.bytes).first(16)),
                               EncodeWebp(rgb, /*lossless=*/true) + "EXIF\x1a\0\0\0"s + tiff,
                               EncodeWebp(Noise({5, 4, 4}, random), /*lossless=*/false)};
  std::vector<Input> seeds;
  for (const std::string& file : files) seeds.push_back({static_cast<uint8_t>(seeds.size()), file});
  return seeds;
}

// tests/image_files.py has written these, with the formats' own encoders.
std::vector<Input> OtherImageSeeds() {
  std::vector<Input> seeds;
  for (const auto& entry : std::filesystem::directory_iterator(HEADRACE_IMAGE_SEEDS)) {
    std::ifstream file(entry.path(), std::ios::binary);
    seeds.push_back(
        {static_cast<uint8_t>(entry.file_size()), {std::istreambuf_iterator(file), {}}});
  }
  return seeds;
}

bool RunMask(uint8_t choice, std::string_view bytes) {
  const DecodeMask options{.pixels_max = 1 << 14, .exif_orientation = !(choice & 8)};
  const StatusOr<Tensor> mask = DecodeMaskFile(bytes, options, HeapAllocator());
  if (!mask.ok()) {
    Require(absl::IsDataLoss(mask.status()), "a bad mask is a DataError");
    return false;
  }
  Require(ItemCount(mask->shape()) == mask->data().size() / ItemSize(mask->dtype()),
          "a mask's values fill its shape");
  return true;
}

std::vector<Input> MaskSeeds() {
  std::vector<Input> seeds = ImageSeeds();
  std::ranges::move(OtherImageSeeds(), std::back_inserter(seeds));
  return seeds;
}

// The pixels of a box that `choice` picks. None if the file is refused.
std::optional<std::string> JpegPixels(ImageDecoder& decoder, uint8_t choice,
                                      std::string_view bytes) {
  const StatusOr<ImageSize> size = decoder.ReadHeader(bytes, 3);
  if (!size.ok() || int64_t{size->height} * size->width > 1 << 14) return std::nullopt;
  const auto part = [](int length, int quarters) {
    const int begin = length * (quarters % 4) / 4;
    return Interval{begin, std::max(1, (length - begin) * (4 - quarters / 4) / 4)};
  };
  Scratch scratch;
  const StatusOr<ImageView> view = decoder.ReadPixels(
      {.rows = part(size->height, choice % 16), .columns = part(size->width, choice / 16)},
      scratch);
  if (!view.ok()) return std::nullopt;
  std::string pixels = decoder.damage();
  for (int y = 0; y < view->size.height; ++y) {
    pixels.append(view->Row(y), view->Row(y) + RowBytes(view->size));
  }
  return pixels;
}

bool RunJpegScan(uint8_t choice, std::string_view bytes) {
  const std::optional<std::string> ours = JpegPixels(*NewJpegDecoder(0), choice, bytes);
  Require(ours == JpegPixels(*NewJpegDecoder(SIZE_MAX), choice, bytes),
          "our Huffman decoder agrees with libjpeg's");
  return ours.has_value();
}

std::vector<Input> JpegScanSeeds() {
  Random random(1);
  const TestImage rgb = Noise({20, 50, 3}, random);
  return {{0, EncodeJpeg(rgb, {.quality = 20})},
          {0x62, EncodeJpeg(rgb, {.restart_interval = 2, .quality = 10, .own_tables = true})},
          {0x23, EncodeJpeg(Noise({9, 17, 1}, random), {.own_tables = true})},
          {0x30, EncodeJpeg(Noise({8, 24, 4}, random), {.vertical_sampling = 1, .quality = 50})}};
}

}  // namespace

const Target kExample = {"example", RunExample, ExampleSeeds, /*takes_protobuf=*/true};
const Target kImage = {"image", RunImage, ImageSeeds};
const Target kOtherImage = {"other_image", RunImage, OtherImageSeeds};
const Target kMask = {"mask", RunMask, MaskSeeds};
const Target kJpegScan = {"jpeg_scan", RunJpegScan, JpegScanSeeds};

}  // namespace headrace::fuzz
