#include <algorithm>
#include <array>
#include <cstring>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spng.h>

#include "headrace/media/image_decoder.h"
#include "headrace/media/image_testing.h"

namespace headrace {
namespace {

using testing::HasSubstr;

void ExpectDataError(const StatusOr<TestImage>& result, const std::string& cause) {
  EXPECT_EQ(result.status().code(), StatusCode::kDataLoss);
  EXPECT_THAT(Message(result.status()), HasSubstr(cause));
}

std::vector<std::string> FilesOfEachKind(Random& random) {
  const TestImage rgb = Noise({37, 43, 3}, random);
  return {EncodeJpeg(rgb),
          EncodeJpeg(rgb, {.progressive = true}),
          EncodeJpeg(rgb, {.restart_interval = 2}),
          EncodeJpeg(Noise({20, 21, 4}, random), {.ycck = true}),
          EncodePng(37, 43, SPNG_COLOR_TYPE_TRUECOLOR, 8, true, rgb.bytes),
          EncodePng(37, 129, SPNG_COLOR_TYPE_GRAYSCALE, 8, false, rgb.bytes),
          EncodeWebp(rgb, true),
          EncodeWebp(rgb, false)};
}

TEST(ImageDecoder, JpegGivesTheEncodedColours) {
  Random random(1);
  for (const int channels : {1, 3, 4}) {
    for (const bool other_coding : {false, true}) {
      const TestImage image = Noise({19, 23, channels}, random);
      const JpegOptions options{1, 1, other_coding, false, other_coding && channels == 4};
      const TestImage rgb = Decode(EncodeJpeg(image, options)).value();
      ASSERT_EQ(rgb.size, (ImageSize{19, 23, 3}));
      for (int i = 0; i < 19 * 23 * 3; ++i) {
        const uint8_t* pixel = &image.bytes[i / 3 * channels];
        const int light = channels == 4 ? pixel[3] : 255;
        ASSERT_NEAR(rgb.bytes[i], pixel[i % 3 % channels] * light / 255.0, 5) << channels;
      }
    }
  }
}

TEST(ImageDecoder, GrayIsTheLumaOfTheColours) {
  Random random(2);
  for (const std::string& file : FilesOfEachKind(random)) {
    const TestImage rgb = Decode(file).value();
    const TestImage gray = Decode(file, 1).value();
    ASSERT_EQ(gray.size, (ImageSize{rgb.size.height, rgb.size.width, 1}));
    for (size_t i = 0; i < gray.bytes.size(); ++i) {
      const uint8_t* pixel = &rgb.bytes[3 * i];
      ASSERT_NEAR(gray.bytes[i], 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2], 0.51);
    }
  }
}

TEST(ImageDecoder, PngOfEveryLayoutIsScaledToEightBits) {
  struct Layout {
    int color_type;
    int samples;
    std::vector<int> depths;
  };
  Random random(3);
  for (const auto& [type, samples, depths] :
       {Layout{SPNG_COLOR_TYPE_GRAYSCALE, 1, {1, 2, 4, 8, 16}},
        Layout{SPNG_COLOR_TYPE_INDEXED, 1, {1, 2, 4, 8}},
        Layout{SPNG_COLOR_TYPE_GRAYSCALE_ALPHA, 2, {8, 16}},
        Layout{SPNG_COLOR_TYPE_TRUECOLOR, 3, {8, 16}},
        Layout{SPNG_COLOR_TYPE_TRUECOLOR_ALPHA, 4, {8, 16}}}) {
    for (const int depth : depths) {
      const std::vector<uint8_t> rows = Noise({9, 2 * depth, samples}, random).bytes;
      const int top = (1 << std::min(depth, 8)) - 1;
      TestImage expected{{9, 16, 3}};
      for (int i = 0; i < 9 * 16 * 3; ++i) {
        const int bit = (i / 3 * samples + (samples < 3 ? 0 : i % 3)) * depth;
        const int value = (rows[bit / 8] >> std::max(8 - depth - bit % 8, 0)) & top;
        const int entry[] = {value, 255 - value, 7};
        expected.bytes.push_back(type == SPNG_COLOR_TYPE_INDEXED ? entry[i % 3]
                                                                 : value * 255 / top);
      }
      for (const bool interlaced : {false, true}) {
        EXPECT_EQ(Decode(EncodePng(9, 16, type, depth, interlaced, rows)).value(), expected)
            << "type " << type << ", depth " << depth << ", interlaced " << interlaced;
      }
    }
  }
}

TEST(ImageDecoder, ZeroChannelsMeansThoseOfTheFile) {
  const auto decode = [](const std::string& file, int channels) {
    const auto decoder = NewDecoderFor(file).value();
    const ImageSize size = decoder->ReadHeader(file, channels).value();
    Scratch scratch;
    const ImageView view = decoder->ReadPixels(WholeBox(size), scratch).value();
    return TestImage{size, {view.data, view.data + RowBytes(size)}};
  };
  const TestImage gray_alpha{{1, 2, 2}, {10, 20, 30, 40}};
  const std::string png =
      EncodePng(1, 2, SPNG_COLOR_TYPE_GRAYSCALE_ALPHA, 8, false, gray_alpha.bytes);
  EXPECT_EQ(decode(png, 0), gray_alpha);
  EXPECT_EQ(decode(png, 4), (TestImage{{1, 2, 4}, {10, 10, 10, 20, 30, 30, 30, 40}}));
  Random random(8);
  for (const auto& [stored, given] : {std::pair{1, 1}, {3, 3}, {4, 3}}) {
    EXPECT_EQ(decode(EncodeJpeg(Noise({1, 2, stored}, random)), 0).size.channels, given);
  }
}

TEST(ImageDecoder, WebpDropsAlpha) {
  const TestImage rgba{{1, 2, 4}, {10, 20, 30, 40, 200, 210, 220, 255}};
  EXPECT_EQ(Decode(EncodeWebp(rgba, true)).value(),
            (TestImage{{1, 2, 3}, {10, 20, 30, 200, 210, 220}}));
}

TEST(ImageDecoder, JpegCropEqualsThatPartOfAWholeDecode) {
  constexpr std::pair<int, int> kSamplings[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2},
                                                {4, 1}, {1, 4}, {3, 2}};
  for (int seed = 0; seed < 280; ++seed) {
    Random random(seed);
    const int stored_channels = std::array{3, 3, 3, 1, 4}[seed % 5];
    const ImageSize size{Between(random, 1, 90), Between(random, 1, 90), stored_channels};
    const JpegOptions options{.horizontal_sampling = kSamplings[seed % 7].first,
                              .vertical_sampling = kSamplings[seed % 7].second,
                              .progressive = seed % 2 == 1,
                              .restart_interval = Between(random, 0, 1) * 3};
    std::string file = EncodeJpeg(Noise(size, random), options);
    if (seed % 4 == 3) {  // Without its last scans, so that libjpeg smooths the blocks.
      for (int i = Between(random, 1, 5); i > 0; --i) file.resize(file.rfind("\xff\xda"));
      file += "\xff\xd9";
    }
    const int channels = seed % 3 == 0 ? 1 : 3;
    const TestImage whole = Decode(file, channels).value();
    const auto draw = [&](int side) {
      const int begin = Between(random, 0, side - 1);
      return Interval{begin, Between(random, 1, side - begin)};
    };
    for (int i = 0; i < 20; ++i) {
      const Box box{draw(size.height), draw(size.width)};
      const auto decoder = NewJpegDecoder();
      ASSERT_TRUE(decoder->ReadHeader(file, channels).ok());
      Scratch scratch;
      const ImageView crop = decoder->ReadPixels(box, scratch).value();
      const ImageView expected = ImageView::Packed(whole.bytes.data(), whole.size).Crop(box);
      ASSERT_EQ(crop.size, expected.size);
      for (int y = 0; y < box.rows.length; ++y) {
        ASSERT_EQ(std::memcmp(crop.Row(y), expected.Row(y), RowBytes(crop.size)), 0)
            << "seed " << seed << ", crop " << i << ", row " << y;
      }
    }
  }
}

TEST(ImageDecoder, NamesWhatItCannotRead) {
  ExpectDataError(Decode(""), "decode_image: the file is empty");
  ExpectDataError(Decode("<html>\n"), "starts with \"<html>\\n\"");
  ExpectDataError(Decode("%PDF-1.4"), "PDF is not supported");
  ExpectDataError(Decode("GIF89a...."), "truncated GIF");
  ExpectDataError(Decode("BM......"), "truncated BMP");
  ExpectDataError(Decode({"II*\0....", 8}), "unsupported TIFF");
}

TEST(ImageDecoder, TruncationIsAnErrorWhateverTheCrop) {
  Random random(4);
  const ImageProgram program{.decode = DecodeImage{}, .ops = {CenterCrop{1, 1}}};
  for (const std::string& file : FilesOfEachKind(random)) {
    for (const size_t length : {size_t{14}, file.size() / 2, file.size() - 30}) {
      ExpectDataError(RunProgram(program, {file.substr(0, length)}), "truncated");
    }
  }
}

TEST(ImageDecoder, JpegMayHaveStrayBytesAndUnlessStrictAHole) {
  Random random(5);
  const std::string file = EncodeJpeg(Noise({40, 40, 3}, random));
  const TestImage image = Decode(file).value();
  EXPECT_EQ(Decode(file + "trailing data").value(), image);
  EXPECT_EQ(Decode(std::string(file).insert(file.find("\xff\xda"), "stray")).value(), image);
  const std::string half = file.substr(0, file.size() / 2) + "\xff\xd9";
  EXPECT_EQ(Decode(half).value().size, image.size);
  ExpectDataError(RunProgram({.decode = DecodeImage{.strict = true}}, {half}), "damaged");
}

TEST(ImageDecoder, TheBoxNeverDecidesWhetherADamagedJpegIsAccepted) {
  constexpr std::pair<int, int> kSamplings[] = {{1, 1}, {2, 1}, {1, 2}, {2, 2}, {1, 4}};
  int outcomes[2][2] = {};  // By strictness and acceptance.
  for (int seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const ImageSize size{Between(random, 1, 90), Between(random, 1, 90), seed % 7 == 0 ? 1 : 3};
    std::string file =
        EncodeJpeg(Noise(size, random), {.horizontal_sampling = kSamplings[seed % 5].first,
                                         .vertical_sampling = kSamplings[seed % 5].second,
                                         .progressive = seed % 11 == 0,
                                         .restart_interval = Between(random, 0, 1) * 3});
    const int start = static_cast<int>(file.find("\xff\xda")) + 14;
    const int at = Between(random, std::min<int>(start, file.size() - 1), file.size() - 1);
    if (seed % 4 == 0) file[at] = static_cast<char>(random.Next());
    if (seed % 4 == 1) file.insert(at, {'\xff', static_cast<char>(random.Next())});
    if (seed % 4 == 2) file.erase(at, Between(random, 1, 200));
    if (seed % 3 == 0) file.resize(file.size() - Between(random, 2, 4));
    for (const bool strict : {false, true}) {
      const auto accepts = [&](const Box& box) {
        const auto decoder = NewJpegDecoder(random.Below(2) * SIZE_MAX);
        if (strict) decoder->SeekAllDamage();
        Scratch scratch;
        return decoder->ReadHeader(file, 3).ok() && decoder->ReadPixels(box, scratch).ok() &&
               (!strict || decoder->damage().empty());
      };
      const auto draw = [&](int side) {
        const int begin = Between(random, 0, side - 1);
        return Interval{begin, Between(random, 1, side - begin)};
      };
      const bool whole = accepts(WholeBox(size));
      ++outcomes[strict][whole];
      for (int i = 0; i < 6; ++i) {
        ASSERT_EQ(accepts({draw(size.height), draw(size.width)}), whole) << seed << " " << strict;
      }
    }
  }
  for (const auto& counts : outcomes) EXPECT_THAT(counts, testing::Each(testing::Gt(50)));
}

TEST(ImageDecoder, LimitsPixelsAndScans) {
  Random random(6);
  for (const std::string& file : FilesOfEachKind(random)) {
    const auto [height, width, channels] = Decode(file).value().size;
    EXPECT_TRUE(RunProgram({.decode = DecodeImage{3, height * width}}, {file}).ok());
    ExpectDataError(RunProgram({.decode = DecodeImage{3, height * width - 1}}, {file}),
                    "too large");
  }
  std::string forged = EncodeJpeg(Noise({8, 8, 3}, random), {.progressive = true});
  forged.replace(forged.find("\xff\xc2") + 5, 4, "\xfa\x01\xfa\x01");
  ExpectDataError(Decode(forged), "64001 high and 64001 wide is too large");
  EXPECT_TRUE(Decode(EncodeJpeg(Noise({8, 8, 1}, random), {.many_scans = true})).ok());
  ExpectDataError(Decode(EncodeJpeg(Noise({8, 8, 3}, random), {.many_scans = true})), "100 scans");
}

TEST(ImageDecoder, RandomDamageGivesAnImageOrADataErrorInSilence) {
  Random random(7);
  const std::vector<std::string> files = FilesOfEachKind(random);
  testing::internal::CaptureStderr();
  for (int seed = 0; seed < 4000; ++seed) {
    random = Random(seed);
    std::string file = files[seed % files.size()];
    for (int i = Between(random, 1, 4); i > 0; --i) {
      const size_t at = random.Below(random.Below(2) == 0 ? 200 : file.size());
      file[at] = static_cast<char>(random.Next());
    }
    const ImageProgram program{DecodeImage{seed % 3 == 0 ? 1 : 3, 1 << 18},
                               {RandomResizedCrop{8, 8}}};
    const Status status = RunProgram(program, {file}, seed).status();
    EXPECT_TRUE(status.ok() || status.code() == StatusCode::kDataLoss) << seed << ": " << status;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

}  // namespace
}  // namespace headrace
