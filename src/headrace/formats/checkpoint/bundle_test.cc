#include "headrace/formats/checkpoint/bundle.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "headrace/base/random.h"
#include "headrace/formats/checkpoint/bundle_data.h"
#include "headrace/formats/checkpoint/sorted_table.h"
#include "headrace/io/checksum.h"
#include "headrace/io/regular_file.h"

namespace headrace::bundle {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr int32_t kUint8 = 4;
constexpr int32_t kString = 7;
constexpr size_t kBytesMax = 1 << 20;

Tensor Bytes(const std::string& bytes) {
  return {DType::kUint8, {std::ssize(bytes)}, Buffer::CopyOf(bytes)};
}

// The shape and the items, for comparing.
std::string Spell(const Tensor& tensor) {
  std::string text = tensor.Describe() + std::string(tensor.data().view());
  for (const std::string& item : tensor.strings()) text += "|" + item;
  return text;
}

class BundleTest : public testing::Test {
 protected:
  using Tensors = std::map<std::string, Tensor>;

  BundleTest() {
    fs::create_directories(folder);
    root = DataRoot::Open(folder).value();
  }
  ~BundleTest() override { fs::remove_all(outside); }

  Status Save(const std::string& to, const Tensors& tensors) const {
    HR_ASSIGN_OR_RETURN(Writer writer, Writer::Create(root, to));
    for (const auto& [name, tensor] : tensors) {
      HR_RETURN_IF_ERROR(writer.Add(name, IsString(tensor.dtype()) ? kString : kUint8, tensor));
    }
    return writer.Finish();
  }

  StatusOr<std::string> Load(const std::string& name, size_t bytes_max = kBytesMax) const {
    HR_ASSIGN_OR_RETURN(const Reader reader, Reader::Open(root, prefix));
    HR_ASSIGN_OR_RETURN(const Entry* entry, reader.Find(name));
    const DType dtype = entry->type == kString ? DType::kBytes : DType::kUint8;
    HR_ASSIGN_OR_RETURN(const Tensor tensor, reader.Read(*entry, dtype, bytes_max));
    return Spell(tensor);
  }

  std::vector<std::string> Files() const {
    std::vector<std::string> names;
    for (const auto& file : fs::recursive_directory_iterator(folder)) {
      names.push_back(file.path().lexically_relative(folder));
    }
    return names;
  }

  std::string outside = absl::StrCat(testing::TempDir(), "bundle-", Entropy());
  std::string folder = outside + "/root";
  std::string prefix = folder + "/model";
  DataRoot root;
  Tensors samples = {
      {"bytes", Bytes("some bytes")},
      {"empty", Bytes("")},
      {"strings", {DType::kBytes, {2, 2}, {"ab", "", "\0\xff"s, std::string(200, 'x')}}}};
};

TEST(BundleFormat, HasTensorFlowsChecksumsAndKeys) {
  const auto discard = [](std::string_view) { return Status(); };
  EXPECT_EQ(EncodeTensor(Bytes(std::string(8, '\0')), discard).value(), 0x07980329);
  EXPECT_EQ(SliceKey("p", {{0}, {2}}), "\0p\0\1\1\1\x80\x82"s);
  EXPECT_EQ(SliceKey("p", {{64, 0}, {8192, Slice::kAll}}),
            "\0p\0\1\1\2\xc0\x40\xe0\x20\0\x80\x7f"s);
}

TEST_F(BundleTest, ReadsWhatItWrote) {
  for (int i = 0; i < 500; ++i) samples.emplace(absl::StrCat("layer", i), Bytes(absl::StrCat(i)));
  ASSERT_EQ(Save(prefix, samples), Status());
  EXPECT_THAT(Files(), UnorderedElementsAre("model.index", "model.data-00000-of-00001"));
  for (const std::string name : {"bytes", "empty", "strings", "layer0", "layer499"}) {
    EXPECT_EQ(Load(name).value(), Spell(samples.at(name)));
  }
  EXPECT_EQ(Load("other").status().code(), StatusCode::kNotFound);
  EXPECT_EQ(Load("bytes", 9).status().code(), StatusCode::kResourceExhausted);
}

TEST_F(BundleTest, AnUnfinishedSaveLeavesTheEarlierOneAndNoLitter) {
  ASSERT_EQ(Save(prefix, samples), Status());
  {
    Writer writer = Writer::Create(root, prefix).value();
    ASSERT_EQ(writer.Add("bytes", kUint8, Bytes("newer")), Status());
    EXPECT_EQ(Load("bytes").value(), Spell(samples.at("bytes")));
    EXPECT_EQ(writer.Add("bytes", kUint8, Bytes("again")).code(), StatusCode::kInvalidArgument);
  }
  EXPECT_EQ(Load("bytes").value(), Spell(samples.at("bytes")));
  EXPECT_EQ(Files().size(), 2);
}

TEST_F(BundleTest, AReaderKeepsItsCheckpointThoughItIsReplaced) {
  ASSERT_EQ(Save(prefix, {{"a", Bytes("old")}}), Status());
  const Reader reader = Reader::Open(root, prefix).value();
  ASSERT_EQ(Save(prefix, {{"a", Bytes("new")}}), Status());
  EXPECT_EQ(reader.Read(*reader.Find("a").value(), DType::kUint8, kBytesMax)->data().view(), "old");
  EXPECT_EQ(Load("a").value(), Spell(Bytes("new")));
  EXPECT_THAT(Files(), UnorderedElementsAre("model.index", "model.data-00000-of-00001"));
}

TEST_F(BundleTest, RestoresDuringSavesAndMergesGetOneCheckpointWhole) {
  ASSERT_EQ(Save(prefix, {{"a", Bytes("0")}, {"b", Bytes("0")}}), Status());
  std::atomic<int> savers = 2;
  const auto replace = [&](const std::string& saver) {
    for (int i = 0; i < 15; ++i) {
      const Tensor value = Bytes(absl::StrCat(saver, i));
      const std::vector<std::string> parts = {prefix + saver + "a", prefix + saver + "b"};
      if (i % 4 < 2) {
        EXPECT_EQ(Save(prefix, {{"a", value}, {"b", value}}), Status());
        continue;
      }
      EXPECT_EQ(Save(parts[0], {{"a", value}}), Status());
      EXPECT_EQ(Save(parts[1], {{"b", value}}), Status());
      EXPECT_EQ(Merge(root, parts, prefix), Status());
    }
    --savers;
  };
  const std::jthread first(replace, "first");
  const std::jthread second(replace, "second");
  while (savers > 0) {
    const Reader reader = Reader::Open(root, prefix).value();
    const auto read = [&](const std::string& name) {
      return Spell(reader.Read(*reader.Find(name).value(), DType::kUint8, kBytesMax).value());
    };
    ASSERT_EQ(read("a"), read("b"));
  }
  EXPECT_EQ(Files().size(), 3);
}

TEST_F(BundleTest, MergesShardsAndTheSlicesInThem) {
  const std::vector<std::string> parts = {folder + "/temp/0", folder + "/temp/1"};
  const Slice halves[] = {{{0}, {2}}, {{2}, {2}}};
  for (int i = 0; i < 2; ++i) {
    Writer writer = Writer::Create(root, parts[i]).value();
    ASSERT_EQ(writer.AddSlice("table", kUint8, Bytes(i ? "cd" : "ab"), {4}, halves[i]), Status());
    ASSERT_EQ(writer.Finish(), Status());
  }
  ASSERT_EQ(Merge(root, parts, prefix), Status());
  EXPECT_THAT(Files(), UnorderedElementsAre("model.index", "model.data-00000-of-00002",
                                            "model.data-00001-of-00002"));
  const Reader reader = Reader::Open(root, prefix).value();
  EXPECT_THAT(reader.Find("table").value()->slices, ElementsAre(halves[0], halves[1]));
  const Entry* second = reader.FindSlice("table", halves[1]).value();
  EXPECT_EQ(reader.Read(*second, DType::kUint8, kBytesMax).value().data().view(), "cd");
}

TEST_F(BundleTest, AMergeThatFailsMovesNothing) {
  const std::string first = folder + "/first";
  const std::string second = folder + "/second";
  const std::string missing = folder + "/missing";
  ASSERT_EQ(Save(first, samples), Status());
  ASSERT_EQ(Save(second, samples), Status());
  const auto before = Files();
  EXPECT_EQ(Merge(root, {{first, second}}, prefix).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(Merge(root, {{first, first}}, prefix).code(), StatusCode::kInvalidArgument);
  EXPECT_EQ(Merge(root, {{first, missing}}, prefix).code(), StatusCode::kNotFound);
  EXPECT_THAT(Files(), testing::UnorderedElementsAreArray(before));
  ASSERT_EQ(Merge(root, {{first, missing}}, prefix, {.allows_missing = true}), Status());
  ASSERT_EQ(Merge(root, {{prefix}}, prefix), Status());
  EXPECT_EQ(Load("bytes").value(), Spell(samples.at("bytes")));
}

TEST_F(BundleTest, StaysUnderTheRoot) {
  fs::create_directory_symlink(outside, folder + "/link");
  ASSERT_EQ(Save(prefix, samples), Status());
  for (const std::string& bad : {outside + "/x", folder + "/../x", folder + "/link/x", folder}) {
    EXPECT_EQ(Save(bad, samples).code(), StatusCode::kPermissionDenied) << bad;
    EXPECT_EQ(Reader::Open(root, bad).status().code(), StatusCode::kPermissionDenied) << bad;
    EXPECT_EQ(Merge(root, {{prefix}}, bad).code(), StatusCode::kPermissionDenied) << bad;
    EXPECT_EQ(Merge(root, {{bad}}, prefix).code(), StatusCode::kPermissionDenied) << bad;
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(outside), {}), 1);
  const std::string data = prefix + ".data-00000-of-00001";
  fs::rename(data, outside + "/data");
  fs::create_symlink(outside + "/data", data);
  EXPECT_EQ(Load("bytes").status().code(), StatusCode::kPermissionDenied);
}

std::string Damaged(std::string bytes, Random& random) {
  const size_t at = random.Below(bytes.size());
  switch (random.Below(3)) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << random.Below(8)));
      return bytes;
    default:
      for (size_t i = at; i < std::min(at + 9, bytes.size()); ++i) bytes[i] = '\xff';
      return bytes;
  }
}

TEST_F(BundleTest, DamageIsRefusedOrMakesNoDifference) {
  ASSERT_EQ(Save(prefix, samples), Status());
  constexpr int kSeeds = 1000;
  int refused = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Random random(seed);
    const std::string path = prefix + (seed % 2 == 0 ? ".index" : ".data-00000-of-00001");
    const std::string intact(ReadFile(path, kBytesMax).value().view());
    std::ofstream(path) << Damaged(intact, random);
    bool is_refused = false;
    for (const auto& [name, tensor] : samples) {
      const StatusOr<std::string> loaded = Load(name);
      is_refused = is_refused || !loaded.ok();
      ASSERT_TRUE(loaded.ok() ? *loaded == Spell(tensor) : absl::IsDataLoss(loaded.status()))
          << "seed " << seed << ": " << loaded.status();
    }
    refused += is_refused ? 1 : 0;
    std::ofstream(path) << intact;
  }
  // Nobody reads the footer's padding or the empty block of metadata.
  EXPECT_GT(refused, kSeeds * 0.8);
}

TEST_F(BundleTest, WrongEntriesWithRightChecksumsGiveAStatusOrAWholeTensor) {
  ASSERT_EQ(Save(prefix, samples), Status());
  const std::string path = prefix + ".index";
  const SortedTable intact = DecodeTable(ReadFile(path, kBytesMax)->view(), kBytesMax).value();
  for (int seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    SortedTable table = intact;
    std::string& value = std::next(table.begin(), random.Below(table.size()))->second;
    value = Damaged(value, random);
    std::ofstream(path) << EncodeTable(table);
    for (const std::string name : {"bytes", "strings"}) {
      const StatusOr<std::string> loaded = Load(name);
      // Only the shape can change unnoticed, and then to one with as many items.
      const auto items = [](const std::string& text) { return text.substr(text.find(']')); };
      ASSERT_TRUE(!loaded.ok() || items(*loaded) == items(Spell(samples.at(name))) ||
                  items(*loaded) == "]")
          << "seed " << seed;
    }
  }
}

TEST(SortedTable, RefusesOneThatGrowsPastTheLimit) {
  SortedTable table;
  for (char last = 'a'; last < 'k'; ++last) table[std::string(100, 'k') + last] = "";
  const std::string bytes = EncodeTable(table);
  EXPECT_EQ(DecodeTable(bytes, 10'000).value(), table);
  EXPECT_EQ(DecodeTable(bytes, bytes.size()).status().code(), StatusCode::kDataLoss);
  EXPECT_THAT(DecodeTable(EncodeTable({}), 0).value(), IsEmpty());
}

TEST(SortedTable, RefusesWrongSizesUnderRightChecksums) {
  const auto block = [](const std::string& entries, char compression = 0) {
    const std::string bytes = entries + "\0\0\0\0\1\0\0\0"s + compression;
    const uint32_t checksum = MaskedCrc().Add(bytes).value();
    return bytes + std::string(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  };
  const auto decode = [&](const std::string& data, std::string size = "") {
    if (size.empty()) size = static_cast<char>(data.size() - 5);
    const std::string index = block("\0\1"s + static_cast<char>(1 + size.size()) + "k\0"s + size);
    std::string footer = EncodeTable({});
    footer.erase(0, footer.size() - 48);
    footer[2] = static_cast<char>(data.size());
    footer[3] = static_cast<char>(index.size() - 5);
    return DecodeTable(data + index + footer, kBytesMax);
  };
  const std::string entry = "\0\1\1kv"s;
  EXPECT_EQ(decode(block(entry)).value(), (SortedTable{{"k", "v"}}));
  EXPECT_EQ(decode(block(entry), std::string(8, '\x80') + "\x10").status(),
            DataError("a block of the table is out of place"));
  // The key's size and the value's add up to 2^32.
  EXPECT_EQ(decode(block("\0\xff\xff\xff\xff\x0f\1kv"s)).status(),
            DataError("a block of the table is damaged"));
  EXPECT_EQ(decode(block(entry, 1)).status(), DataError("the table is compressed"));
}

}  // namespace
}  // namespace headrace::bundle
