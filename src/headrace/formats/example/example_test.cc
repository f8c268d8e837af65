#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "headrace/base/random.h"
#include "headrace/formats/example/elements.h"

namespace headrace::example {
namespace {

using namespace std::string_literals;
using Feature = v1::ExampleFeature;
using testing::ElementsAre;

// A length-delimited field of under 128 bytes.
std::string Part(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

std::string Named(const std::string& name, const std::string& value) {
  return Part(1, Part(1, name) + Part(2, value));
}

std::string Integers(const std::string& packed) { return Part(3, Part(1, packed)); }

Feature List(const char* name, Feature::Type type, bool in_sequence = false) {
  Feature feature;
  feature.set_name(name);
  feature.set_type(type);
  feature.add_shape(-1);
  feature.set_in_sequence(in_sequence);
  return feature;
}

std::vector<int64_t> IntegersOf(const std::string& record, bool in_sequence = false) {
  const std::vector features = {List("n", Feature::INT64, in_sequence)};
  Columns columns(features);
  const Status status = columns.Add(record);
  EXPECT_TRUE(status.ok()) << status;
  return columns.columns()[0].values.integers;
}

TEST(Example, ReadsPackedAndUnpackedNumbers) {
  const std::string minus_one = std::string(9, '\xff') + "\x01";
  const std::string list = "\x08\x05" + Part(1, "\xac\x02" + minus_one) + "\x08\x07";
  EXPECT_THAT(IntegersOf(Part(1, Named("n", Part(3, list)))), ElementsAre(5, 300, -1, 7));

  const std::vector features = {List("x", Feature::FLOAT32)};
  Columns columns(features);
  const std::string floats = "\x0d\0\0\x80\x3f"s + Part(1, "\0\0\0\x40\0\0\x40\x40"s);
  ASSERT_TRUE(columns.Add(Part(1, Named("x", Part(2, floats)))).ok());
  EXPECT_THAT(columns.columns()[0].values.floats, ElementsAre(1, 2, 3));
}

TEST(Example, ReadsIntegersOfEveryLength) {
  Random random(2);
  for (int round = 0; round < 1000; ++round) {
    std::vector<int64_t> numbers;
    std::string packed;
    while (packed.size() < 80) {
      uint64_t number = random.Next() >> random.Below(64);
      numbers.push_back(static_cast<int64_t>(number));
      for (; number >= 0x80; number >>= 7) packed += static_cast<char>(number | 0x80);
      packed += static_cast<char>(number);
    }
    ASSERT_EQ(IntegersOf(Part(1, Named("n", Integers(packed)))), numbers);
  }
}

TEST(Example, PassesOverUnknownFields) {
  const std::string other = "\x48\x80\x01\x4d....\x49........" + Part(9, "?");
  const std::string feature = other + Part(3, other + Part(1, "\x04"));
  const std::string pair = Part(2, feature) + other + Part(1, "n");
  EXPECT_THAT(IntegersOf(other + Part(1, other + Part(1, pair))), ElementsAre(4));
}

TEST(Example, MergesAsProtobufDoes) {
  const std::string one = Named("n", Integers("\x01"));
  const std::string two = Named("n", Integers("\x02"));
  EXPECT_THAT(IntegersOf(Part(1, one + two)), ElementsAre(2));
  EXPECT_THAT(IntegersOf(Part(1, two) + Part(1, one)), ElementsAre(1));
  const std::string lists = Integers("\x01") + Part(1, "") + Integers("\x02") + Integers("\x03");
  EXPECT_THAT(IntegersOf(Part(1, Named("n", lists))), ElementsAre(2, 3));
}

TEST(Example, ChoosesBetweenAFeatureAndAFeatureListOfOneName) {
  const std::string context = Part(1, Named("n", Integers("\x01")));
  const std::string lists = Part(2, Named("n", Part(1, Integers("\x02"))));
  for (const std::string& record : {context + lists, lists + context}) {
    EXPECT_THAT(IntegersOf(record), ElementsAre(1));
    EXPECT_THAT(IntegersOf(record, /*in_sequence=*/true), ElementsAre(2));
    EXPECT_FALSE(ParseAll(Buffer::CopyOf(record), HeapAllocator()).ok());
  }
}

TEST(Example, RefusesDescriptionsThatMakeNoSense) {
  const Feature sound = List("n", Feature::INT64);
  EXPECT_TRUE(Validate(std::vector{sound}).ok());
  EXPECT_FALSE(Validate(std::vector{sound, sound}).ok());
  std::vector<Feature> wrong(4, sound);
  wrong[0].add_shape(-1);
  wrong[1].add_shape(0);
  wrong[2].set_type(static_cast<Feature::Type>(9));
  wrong[3].add_shape(2);
  wrong[3].mutable_fill()->add_integers(1);
  for (const Feature& feature : wrong) EXPECT_FALSE(Validate({&feature, 1}).ok());
}

TEST(Example, DamageIsADataError) {
  const std::string record =
      Part(1, Named("n", Integers("\x01\xac\x02")) + Named("s", Part(1, Part(1, "text")))) +
      Part(2, Named("x", Part(1, Part(2, Part(1, "abcd")))));
  const std::vector features = {List("n", Feature::INT64), List("s", Feature::TEXT),
                                List("x", Feature::FLOAT32)};
  Columns columns(features);
  ASSERT_TRUE(columns.Add(record).ok());
  for (size_t size = 0; size < record.size(); ++size) {
    columns.Clear();
    EXPECT_EQ(columns.Add(record.substr(0, size)).code(), StatusCode::kDataLoss) << size;
  }
  Random random(1);
  for (int round = 0; round < 20'000; ++round) {
    const Buffer damaged = Buffer::CopyOf(record);
    damaged.data()[random.Below(record.size())] = static_cast<char>(random.Next());
    columns.Clear();
    Status status = columns.Add(damaged.view());
    if (status.ok()) status = MakeSample(columns, damaged, HeapAllocator()).status();
    for (const Status& each : {status, ParseAll(damaged, HeapAllocator()).status()}) {
      ASSERT_TRUE(each.ok() || each.code() == StatusCode::kDataLoss) << each;
    }
  }
}

}  // namespace
}  // namespace headrace::example
