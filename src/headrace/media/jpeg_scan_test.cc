#include "headrace/media/jpeg_scan.h"

#include <algorithm>
#include <array>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

using namespace std::string_view_literals;

// The damage and the pixels of a random box, or the error.
std::string Outcome(std::string_view file, size_t own_scan_bytes_min, uint64_t seed) {
  const auto decoder = NewJpegDecoder(own_scan_bytes_min);
  const StatusOr<ImageSize> size = decoder->ReadHeader(file, 3);
  if (!size.ok()) return Message(size.status());
  Random random(seed);
  const auto draw = [&](int side) {
    const int begin = Between(random, 0, std::min(side, 200) - 1);
    return Interval{begin, Between(random, 1, std::min(side, 200) - begin)};
  };
  Scratch scratch;
  const StatusOr<ImageView> view =
      decoder->ReadPixels({draw(size->height), draw(size->width)}, scratch);
  if (!view.ok()) return Message(view.status());
  std::string pixels = decoder->damage();
  for (int y = 0; y < view->size.height; ++y) {
    pixels.append(reinterpret_cast<const char*>(view->Row(y)), RowBytes(view->size));
  }
  return pixels;
}

std::string RandomFile(int seed, Random& random) {
  constexpr std::pair<int, int> kSamplings[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2},
                                                {4, 1}, {1, 4}, {3, 2}};
  const int channels = std::array{3, 3, 3, 1, 4}[seed % 5];
  TestImage image = Noise({Between(random, 1, 150), Between(random, 1, 150), channels}, random);
  const int faintness = Between(random, 0, 7);
  for (uint8_t& byte : image.bytes) byte >>= faintness;
  return EncodeJpeg(image, {.horizontal_sampling = kSamplings[seed % 7].first,
                            .vertical_sampling = kSamplings[seed % 7].second,
                            .restart_interval = seed % 3 == 0 ? Between(random, 1, 40) : 0,
                            .quality = std::min(Between(random, 5, 130), 100),
                            .own_tables = seed % 2 == 1});
}

TEST(JpegScan, GivesThePixelsOfLibjpeg) {
  for (int seed = 0; seed < 210; ++seed) {
    Random random(seed);
    const std::string file = RandomFile(seed, random);
    for (int box = 0; box < 4; ++box) {
      const uint64_t key = 4 * seed + box;
      ASSERT_TRUE(Outcome(file, 0, key) == Outcome(file, SIZE_MAX, key)) << "seed " << seed;
    }
  }
}

TEST(JpegScan, DamageHasTheOutcomeThatItHasInLibjpeg) {
  for (int seed = 0; seed < 210; ++seed) {
    Random random(seed);
    const std::string whole = RandomFile(seed, random);
    const int tables = static_cast<int>(whole.find("\xff\xc4"));
    for (int trial = 0; trial < 10; ++trial) {
      std::string file = whole;
      const int place = Between(random, tables, static_cast<int>(file.size()) - 3);
      if (trial % 5 == 0) {
        file.erase(place, Between(random, 1, static_cast<int>(file.size()) - 2 - place));
      } else if (trial % 5 == 1) {
        file.insert(place, std::array{"\xff"sv, "\xff\0\xff\0\xff\0"sv, "\xff\xd0"sv}[seed % 3]);
      } else {
        file[place] = static_cast<char>(Between(random, 0, 255));
      }
      ASSERT_TRUE(Outcome(file, 0, seed) == Outcome(file, SIZE_MAX, seed)) << seed << " " << trial;
    }
  }
}

// The tests above would also pass if it gave up on every file.
TEST(JpegScan, ReadsEscapesAndRestartsByItself) {
  // DC: 0 is a value of 8 bits. AC: 0 is a zero and a value of 2 bits, and 10 ends the block.
  const std::array<uint8_t, 16> dc_counts = {1};
  const std::array<uint8_t, 256> dc_symbols = {0x08};
  const std::array<uint8_t, 16> ac_counts = {1, 1};
  const std::array<uint8_t, 256> ac_symbols = {0x12, 0x00};
  const JpegScan::Block block{0, {dc_counts, dc_symbols}, {ac_counts, ac_symbols}};
  // Three MCUs: 0 10000000 011 001 010 011 10, 0 11111111 10 and, after a restart, 0 00000000 10.
  JpegScan scan("\x40\x32\x9c\xff\x00\xbf\xff\xd0\x00\x5f\xff\xd9"sv, {&block, 1}, {3, 3, 2});
  const auto next = [&] {
    const std::span<JpegScan::Coefficients> blocks = scan.Read(1);
    if (blocks.size() != 1) return std::array<int16_t, 3>{};
    return std::array{blocks[0].values[0], blocks[0].values[8], blocks[0].values[9]};
  };
  EXPECT_THAT(next(), testing::ElementsAre(128, 3, -2));
  EXPECT_THAT(next(), testing::ElementsAre(383, 0, 0));
  EXPECT_THAT(next(), testing::ElementsAre(-255, 0, 0));
  EXPECT_FALSE(scan.Skip(1));
}

// Blocks of every length, so that guessed walks must fall into step, over several stretches.
TEST(JpegScan, FindsEveryBlockOfALongScanByItself) {
  // DC: 0 is no difference. AC: 0 is a value of 3 bits, and then 10 or 110 ends the block.
  const std::array<uint8_t, 16> dc_counts = {1};
  const std::array<uint8_t, 256> dc_symbols = {0x00};
  const std::array<uint8_t, 16> ac_counts[] = {{1, 1}, {1, 0, 3}};
  const std::array<uint8_t, 256> ac_symbols[] = {{0x03, 0x00}, {0x03, 0x01, 0x01, 0x00}};
  const JpegHuffmanTable dc({dc_counts, dc_symbols}, true);
  const JpegHuffmanTable first({ac_counts[0], ac_symbols[0]}, false);
  const JpegHuffmanTable others({ac_counts[1], ac_symbols[1]}, false);
  const JpegBlockTables mcu[] = {{&dc, &first}, {&dc, &others}, {&dc, &others}};
  constexpr size_t kMcus = 8000;

  Random random(1);
  std::string data;
  uint32_t position = 0;
  const auto put = [&](unsigned bits, int count) {
    for (; count-- > 0; ++position) {
      if (position % 8 == 0) data.push_back(0);
      data.back() = static_cast<char>(data.back() | (bits >> count & 1) << (7 - position % 8));
    }
  };
  std::vector<uint32_t> starts;
  for (size_t block = 0; block < 3 * kMcus; ++block) {
    starts.push_back(position);
    put(0, 1);
    const int values = block / 3000 == 2 ? 0 : Between(random, 0, 63);
    for (int i = 0; i < values; ++i) put(Between(random, 0, 7), 4);
    if (values < 63) block % 3 == 0 ? put(0b10, 2) : put(0b110, 3);
  }
  const auto index = IndexJpegBlocks(data, mcu, {kMcus, kMcus});
  ASSERT_TRUE(index.has_value());
  EXPECT_TRUE(index->starts == starts);
  data.pop_back();
  EXPECT_FALSE(IndexJpegBlocks(data, mcu, {kMcus, kMcus}).has_value());
  EXPECT_TRUE(IndexJpegBlocks(data, mcu, {kMcus, kMcus - 3}).has_value());
}

}  // namespace
}  // namespace headrace
