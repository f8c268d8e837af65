#include "headrace/loader/loader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "absl/strings/escaping.h"
#include "headrace/base/random.h"

namespace headrace {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;
using ::testing::UnorderedElementsAreArray;

const Wait kMinute{std::chrono::minutes(1)};

std::unique_ptr<Loader> Open(const Dataset& dataset, const Loader::Options& options = {}) {
  return Loader::Open(dataset, options).value();
}

// The real rows of the rest of the epoch, or of its next `steps` batches.
std::vector<int64_t> Numbers(Loader& loader, size_t steps = SIZE_MAX) {
  std::vector<int64_t> numbers;
  for (size_t step = 0; step < steps; ++step) {
    const std::optional<Loader::Batch> batch = loader.Next(kMinute).value();
    if (!batch) break;
    const auto* rows = reinterpret_cast<const int64_t*>(batch->Find()->data().data());
    numbers.insert(numbers.end(), rows, rows + batch->valid_rows);
  }
  return numbers;
}

std::string Refusal(const Dataset& dataset, const Loader::Options& options = {}) {
  const auto loader = Loader::Open(dataset, options);
  return Message(loader.ok() ? (*loader)->Next(kMinute).status() : loader.status());
}

TEST(Loader, EachEpochHasAllSamplesInAnotherOrder) {
  const auto loader = Open(Dataset::Range(50).Shuffle().Batch(8));
  const std::vector<int64_t> first = Numbers(*loader);
  const std::vector<int64_t> second = Numbers(*loader);
  EXPECT_THAT(first, UnorderedElementsAreArray(Numbers(*Open(Dataset::Range(50).Batch(50)))));
  EXPECT_THAT(second, UnorderedElementsAreArray(first));
  EXPECT_NE(first, second);
}

TEST(Loader, AStateResumesOnMoreRanks) {
  const Dataset dataset = Dataset::Range(100).Take(11).Batch(2, v1::Stage::Batch::PAD);
  const auto alone = Open(dataset);
  EXPECT_THAT(Numbers(*alone, 2), ElementsAre(0, 1, 2, 3));
  const auto second = Open(dataset, {.rank = 1, .world_size = 2});
  ASSERT_TRUE(second->Resume(alone->State()).ok());
  EXPECT_THAT(Numbers(*second), ElementsAre(6, 7, 10));
  EXPECT_EQ(Message(second->Resume("\xff")), "the state is damaged");
}

TEST(Loader, AStateOfAnotherJobIsRefused) {
  const Dataset numbers = Dataset::Range(100).Shuffle();
  const std::string state = Open(numbers.Batch(2))->State();
  const auto refusal = [&](const Dataset& dataset, const Loader::Options& options = {}) {
    return Message(Open(dataset, options)->Resume(state));
  };
  EXPECT_EQ(refusal(numbers.Batch(5)), "");
  EXPECT_THAT(refusal(numbers.Batch(2), {.seed = 1}), HasSubstr("the seed was 0 and is now 1"));
  EXPECT_THAT(refusal(numbers.Take(9).Batch(2)), HasSubstr("the stages differ"));
  EXPECT_THAT(refusal(Dataset::Range(99).Shuffle().Batch(2)), HasSubstr("the source"));
  for (size_t i = 0; i < state.size(); ++i) {
    std::string edited = state;
    edited[i] ^= 1;
    EXPECT_FALSE(Open(numbers.Batch(2))->Resume(edited).ok()) << i;
  }
  const auto letters = [](const char* text) {
    return Open(Dataset::FromArrays(Element(Tensor(DType::kUint8, {3}, Buffer::CopyOf(text)))));
  };
  EXPECT_THAT(Message(letters("abc")->Resume(letters("acb")->State())), HasSubstr("other values"));
}

TEST(Loader, AStateFollowsItsFilesOnlyIfTheyAreTheSame) {
  const std::string root = absl::StrCat(testing::TempDir(), "moved-", Entropy());
  const auto lines = [&](const std::string& folder, const char* text) {
    std::filesystem::create_directories(root + folder);
    std::ofstream(root + folder + "/a.txt") << text;
    v1::Format format;
    format.mutable_text_lines();
    return Open(Dataset::Files({root + folder + "/a.txt"}, format));
  };
  const std::string state = lines("/old", "one\ntwo\n")->State();
  EXPECT_THAT(Message(lines("/old", "two\none\n")->Resume(state)), HasSubstr("a.txt has changed"));
  EXPECT_THAT(Message(lines("/new", "one\ntwo\n")->Resume(state)), HasSubstr("moved = true"));
  EXPECT_EQ(lines("/new", "one\ntwo\n")->Resume(state, /*moved=*/true), Status());
  std::filesystem::remove_all(root);
}

// Each was saved after two batches.
TEST(Loader, StatesOfEveryVersionStillLoad) {
  constexpr const char* kVersion2 =
      "0068656164726163652e6c6f61646572020a041002180419ba0a4cc0e179"
      "f8873a0909c99fc0d25c2776dd65663639306461373862636664653464";
  constexpr const char* kVersion3 =
      "0068656164726163652e6c6f6164657203020a041002180419ba0a4cc0e1"
      "79f8873a0909c99fc0d25c2776dd32343761333138376163626631343531";
  const Element column(Tensor(DType::kUint8, {8}, Buffer::CopyOf("abcdefgh")));
  for (const char* hex : {"10021804", kVersion2, kVersion3}) {
    const auto loader = Open(Dataset::FromArrays(column).Batch(2));
    ASSERT_EQ(loader->Resume(absl::HexStringToBytes(hex)), Status());
    const auto batch = loader->Next(kMinute).value();
    if (!batch) FAIL();
    EXPECT_EQ(batch->Find()->data().view(), "ef");
  }
}

TEST(Loader, SpreadsTheLastStepOfEitherPartOfASplit) {
  const auto [rest, held_out] = Dataset::Range(50).Split(0.1);
  std::vector<int64_t> seen = Numbers(*Open(rest.Batch(4)));
  for (uint32_t rank = 0; rank < 4; ++rank) {
    const std::vector<int64_t> share =
        Numbers(*Open(held_out.Batch(4), {.rank = rank, .world_size = 4}));
    EXPECT_EQ(share.size(), rank == 0 ? 2 : 1);
    seen.insert(seen.end(), share.begin(), share.end());
  }
  EXPECT_THAT(seen,
              testing::UnorderedElementsAreArray(Numbers(*Open(Dataset::Range(50).Batch(9)))));
}

TEST(Loader, ReadsArraysAndFindsTheirFields) {
  const Element column(Tensor(DType::kUint8, {3}, Buffer::CopyOf("abc")));
  const Element columns(Nest{.keys = {"letter"}, .items = {column}});
  const auto batch = Open(Dataset::FromArrays(columns).Batch(2))->Next(kMinute).value();
  if (!batch) FAIL();
  EXPECT_EQ(batch->Find("letter")->data().view(), "ab");
  EXPECT_EQ(batch->Find("digit"), nullptr);
  EXPECT_EQ(batch->Find(), nullptr);
}

TEST(Loader, ReadsFiles) {
  std::string folder = testing::TempDir() + "/loader-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::ofstream(folder + "/a.txt") << "one\ntwo\n";
  std::ofstream(folder + "/b.txt") << "three\n";
  v1::Format format;
  format.mutable_text_lines();
  const auto loader = Open(Dataset::Files({folder + "/a.txt", folder + "/b.txt"}, format));
  std::vector<std::string> lines;
  while (const auto line = loader->Next(kMinute).value()) {
    lines.emplace_back(line->value.As<Blob>()->data.view());
  }
  EXPECT_THAT(lines, UnorderedElementsAre("one", "two", "three"));
  std::filesystem::remove_all(folder);
  EXPECT_THAT(Refusal(Dataset::Files({folder + "/a.txt"}, format)), HasSubstr("a.txt: No such"));
}

// The numbers below 25 in a file of 50 MiB, which is cut into three splits.
class LargeFile : public testing::Test {
 protected:
  LargeFile() {
    std::filesystem::create_directories(folder_);
    std::ofstream file(folder_ + "/large.jsonl");
    for (int n = 0; n < 25; ++n) file << n << std::string(1 << 21, ' ') << '\n';
  }
  ~LargeFile() override { std::filesystem::remove_all(folder_); }

  std::unique_ptr<Loader> OpenLoader(std::optional<bool> index = false) const {
    v1::Format format;
    format.mutable_jsonl();
    return Open(Dataset::Files({folder_ + "/large.jsonl"}, format, index).Batch(3));
  }

 private:
  const std::string folder_ = absl::StrCat(testing::TempDir(), "large-", Entropy());
};

// tests/test_file_splits.py has the same file and the same order.
TEST_F(LargeFile, IsCutAsInPython) {
  EXPECT_THAT(Numbers(*OpenLoader()), ElementsAre(0, 1, 2, 9, 10, 11, 17, 18, 19, 3, 4, 5, 12, 13,
                                                  14, 20, 21, 22, 6, 7, 8, 15, 16, 23, 24));
}

TEST_F(LargeFile, HasAnIndexByDefaultAndFinishesAnEpochThatHadNone) {
  const auto in_lanes = OpenLoader();
  EXPECT_THAT(Numbers(*in_lanes, 7), testing::SizeIs(21));
  const auto loader = OpenLoader(std::nullopt);
  EXPECT_THAT(Numbers(*loader, 2), ElementsAre(0, 1, 2, 3, 4, 5));
  const std::string indexed = loader->State();
  EXPECT_THAT(Message(in_lanes->Resume(indexed)), HasSubstr("the source or the stages differ"));

  ASSERT_EQ(loader->Resume(in_lanes->State()), Status());
  EXPECT_THAT(Numbers(*loader), ElementsAre(15, 16, 23, 24));
  EXPECT_THAT(Numbers(*loader, 2), ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_NE(loader->State(), indexed);  // It is in the next epoch.
  ASSERT_EQ(loader->Resume(indexed), Status());
  EXPECT_THAT(Numbers(*loader, 1), ElementsAre(6, 7, 8));
}

TEST_F(LargeFile, ResumesFromAReleasedStateThatLeftItWhole) {
  // Saved after four batches, in another folder.
  const std::string released = absl::HexStringToBytes(
      "0068656164726163652e6c6f61646572020a2010042218080412140a12dca5a3a1ae9bf2f78d010101009a80800c"
      "0c300438031916485b59ba12119d20012a132f746d702f66696c65735f67656e2f6f6c642f31d672804e3e8bef42"
      "3a061a04ac2281eb31326564366666346430336431653638");
  const auto loader = OpenLoader();
  EXPECT_THAT(Numbers(*loader, 1), ElementsAre(0, 1, 2));
  const std::string of_cut_file = loader->State();
  EXPECT_THAT(Message(loader->Resume(released)), HasSubstr("moved = true"));
  ASSERT_EQ(loader->Resume(released, /*moved=*/true), Status());
  EXPECT_THAT(Numbers(*loader, 2), ElementsAre(12, 13, 14, 15, 16, 17));

  const auto next = OpenLoader();
  ASSERT_EQ(next->Resume(loader->State()), Status());
  EXPECT_THAT(Numbers(*next), ElementsAre(18, 19, 20, 21, 22, 23, 24));

  ASSERT_EQ(loader->Resume(of_cut_file), Status());
  EXPECT_THAT(Numbers(*loader, 2), ElementsAre(9, 10, 11, 17, 18, 19));
}

TEST(Loader, BatchesTheColumnsOfCsvAndJsonLines) {
  std::string folder = testing::TempDir() + "/loader-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::ofstream(folder + "/a.csv") << "name;n\nx;1\ny;2\n";
  std::ofstream(folder + "/a.jsonl") << "{\"n\": 1}\n{\"n\": 2}\n";
  v1::Format csv;
  v1::Format::Csv::Column& column = *csv.mutable_csv()->add_columns();
  column.set_name("n");
  column.set_type(v1::Format::Csv::Column::INT64);
  v1::Format jsonl;
  jsonl.mutable_jsonl();
  for (const auto& [name, format] : {std::pair("/a.csv", csv), std::pair("/a.jsonl", jsonl)}) {
    const auto loader = Open(Dataset::Files({folder + name}, format).Batch(2));
    const auto batch = loader->Next(kMinute).value();
    if (!batch) FAIL() << name;
    ASSERT_EQ(batch->Find("n")->Describe(), "int64[2]") << name;
    const auto* rows = reinterpret_cast<const int64_t*>(batch->Find("n")->data().data());
    EXPECT_THAT(std::vector(rows, rows + 2), ElementsAre(1, 2)) << name;
  }
  std::filesystem::remove_all(folder);
}

TEST(Loader, NamesBadArguments) {
  EXPECT_THAT(Refusal(Dataset::Range(4).Batch(0)), HasSubstr("batch: size must be at least 1"));
  EXPECT_THAT(Refusal(Dataset::Range(4), {.rank = 1}), HasSubstr("not below world_size"));
  EXPECT_THAT(Refusal(Dataset::Range(4).DecodeImage("image")), HasSubstr("decode_image"));
  EXPECT_THAT(Refusal(Dataset::ImageFiles("/", {"a"}, {}).Batch(1)), HasSubstr("but 0 labels"));
  EXPECT_THAT(Refusal(Dataset::FromArrays(Element(1.0))), HasSubstr("FromArrays"));
  EXPECT_THAT(Refusal(Dataset::Files({"a"}, {})), HasSubstr("choose a format"));
  v1::Format csv;
  csv.mutable_csv()->set_delimiter("::");
  EXPECT_THAT(Refusal(Dataset::Files({"a"}, csv)), HasSubstr("csv: delimiter must be"));
  v1::Stage python;
  python.mutable_map();
  EXPECT_THAT(Refusal(Dataset::Range(4).Then(python)), HasSubstr("function"));
}

TEST(Loader, AWaitEndsAndLosesNothing) {
  const auto loader = Open(Dataset::Range(64).Batch(1));
  std::vector<int64_t> numbers;
  while (true) {
    const auto batch = loader->Next({.timeout = Duration::zero()});
    if (!batch.ok()) {
      ASSERT_THAT(Message(batch.status()), HasSubstr("gave up waiting for "));
      continue;
    }
    const std::optional<Loader::Batch>& taken = *batch;
    if (!taken) break;
    std::memcpy(&numbers.emplace_back(), taken->Find()->data().data(), sizeof(int64_t));
  }
  EXPECT_EQ(numbers, Numbers(*loader));
}

}  // namespace
}  // namespace headrace
