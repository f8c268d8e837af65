#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

#include "headrace/base/random.h"
#include "headrace/cluster/address.h"
#include "headrace/cluster/launch.h"
#include "headrace/cluster/locator.h"

namespace headrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Locator, IsAnAddressOrAFile) {
  EXPECT_EQ(Locator::Parse("a:1")->Resolve()->ToString(), "a:1");
  EXPECT_EQ(Locator::Parse("file:5050")->Resolve()->host, "file");
  EXPECT_EQ(Locator::Parse("file:/a:1")->ToString(), "file:/a:1");
  EXPECT_EQ(Locator::Parse("file:a")->ToString(),
            "file:" + (std::filesystem::current_path() / "a").string());
  for (const char* text : {"", "file:", "file:99999", "/a/b", "a"}) {
    EXPECT_THAT(Message(Locator::Parse(text).status()), HasSubstr("or file:PATH")) << text;
  }
}

TEST(Locator, ReadsWhatWasWrittenLast) {
  std::string folder = testing::TempDir() + "locator-XXXXXX";
  ASSERT_NE(::mkdtemp(folder.data()), nullptr);
  const std::string path = folder + "/new/address";
  const Locator locator = *Locator::Parse("file:" + path);
  EXPECT_EQ(locator.Resolve().status().code(), StatusCode::kUnavailable);
  ASSERT_TRUE(WriteAddressFile(path, {"[::1]", 7}).ok());
  EXPECT_EQ(locator.Resolve()->ToString(), "[::1]:7");
  ASSERT_TRUE(WriteAddressFile(path, {"0.0.0.0", 8}).ok());
  EXPECT_EQ(locator.Resolve()->ToString(), HostName() + ":8");

  EXPECT_THAT(Message(WriteAddressFile(folder, {"a", 1})), HasSubstr("not a plain file"));
  EXPECT_THAT(Message(WriteAddressFile(path + "/below", {"a", 1})), HasSubstr(path));
  EXPECT_EQ(std::filesystem::remove_all(folder), 3);  // No temporary file is left.
}

TEST(Address, LoopbackIsKnownByItsText) {
  for (const char* text : {"127.0.1.1:1", "localhost:1", "[::1]:1", "0.0.0.0:1"}) {
    EXPECT_TRUE(IsLoopback(text)) << text;
  }
  for (const char* text : {"10.0.0.127:1", "127.example:1", ""}) {
    EXPECT_FALSE(IsLoopback(text)) << text;
  }
}

TEST(DeviceName, HasOneCanonicalForm) {
  const std::map<std::string, std::string> forms = {
      {"", ""},
      {"/job:w_1/replica:2/task:3/device:CPU:0", "/job:w_1/replica:2/task:3/device:CPU:0"},
      {"/task:3/job:a", "/job:a/task:3"},
      {"job:a/replica:*/cpu:1", "/job:a/device:CPU:1"},
      {"/GPU:*", "/device:GPU:*"},
      {"/device:XLA_CPU", "/device:XLA_CPU:*"},
      {"/job:*/device:*:2", "/device:*:2"}};
  for (const auto& [text, canonical] : forms) {
    EXPECT_EQ(DeviceName::Parse(text)->ToString(), canonical);
  }
  for (const char* text : {"/job:1a", "/job:", "/task:-1", "/task:2147483648", "/task:1/task:1",
                           "/cpu:0/device:GPU:0", "/tpu:0", "/device:CPU:0:0", "worker"}) {
    EXPECT_THAT(Message(DeviceName::Parse(text).status()), HasSubstr(text));
  }
}

TEST(DeviceName, AnyTextIsRefusedOrSurvivesARoundTrip) {
  constexpr std::array kPieces = {"/job:", "/task:", "/device:", "/cpu:", "/", ":", "*", "a", "7"};
  Random random(1);
  int accepted = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text;
    for (uint64_t n = random.Below(7); n > 0; --n) text += kPieces[random.Below(kPieces.size())];
    const StatusOr<DeviceName> name = DeviceName::Parse(text);
    if (!name.ok()) continue;
    ++accepted;
    ASSERT_EQ(DeviceName::Parse(name->ToString()).value(), *name) << text;
  }
  EXPECT_GT(accepted, 1000);
}

TEST(DeviceName, PartialNamesAgreeOnThePartsThatBothGive) {
  const DeviceName whole = DeviceName::Parse("/job:a/replica:0/task:1/cpu:0").value();
  EXPECT_TRUE(whole.AgreesWith(DeviceName::Parse("/job:a/device:CPU").value()));
  EXPECT_FALSE(whole.AgreesWith(DeviceName::Parse("/job:a/task:2").value()));
  EXPECT_EQ(TaskName::Parse(whole.ToString()).value(), (TaskName{"a", 1}));
  EXPECT_FALSE(TaskName::Parse("/job:a").ok());
}

TEST(ClusterSpec, NamesWhatIsWrong) {
  const std::map<std::string, std::string> wrong = {
      {R"({"ps": ["a:1"], "ps": ["b:1"]})", "ps"},
      {R"({"ps": {"1": "a:1", "01": "b:1"}})", "/job:ps/task:1 is given twice"},
      {R"({"ps": ["a:1", "b"]})", "/job:ps/task:1: 'b' is not an address"},
      {R"({"ps": {"x": "a:1"}})", "'x' is not a task's index"},
      {R"({"ps": "a:1"})", "job 'ps' must be a list"},
      {R"({"p s": []})", "'p s' is not a job's name"},
      {"[]", "JSON object"}};
  for (const auto& [json, message] : wrong) {
    EXPECT_THAT(Message(ClusterSpec::FromJson(json).status()), HasSubstr(message)) << json;
  }
  const auto spec = ClusterSpec::FromJson(R"({"w": {"1": "a:1", "2": "a:2", "37": "[::1]:3"}})");
  EXPECT_EQ(spec->AddressOf({"w", 37})->ToString(), "[::1]:3");
  EXPECT_THAT(Message(spec->AddressOf({"w", 0}).status()), HasSubstr("tasks are 1-2, 37"));
  EXPECT_THAT(Message(spec->AddressOf({"ps", 0}).status()), HasSubstr("its jobs are w"));
}

TEST(HostList, Expands) {
  EXPECT_THAT(ExpandHostList("gpu[08-10,12],login,r[1-2]n[9-10]-ib").value(),
              ElementsAre("gpu08", "gpu09", "gpu10", "gpu12", "login", "r1n9-ib", "r1n10-ib",
                          "r2n9-ib", "r2n10-ib"));
  for (const char* text : {"", "a,", "a[", "a]", "a[]", "a[2-1]", "a[1-2-3]", "a[x]", "a[[1]]",
                           "a[0-2000000000]", "a[0-9999][0-9999]"}) {
    EXPECT_FALSE(ExpandHostList(text).ok()) << text;
  }
  EXPECT_THAT(ExpandCounts("2(x3),1").value(), ElementsAre(2, 2, 2, 1));
  for (const char* text : {"", "2(x)", "2(3)", "(x", "1(x2000000000)"}) {
    EXPECT_FALSE(ExpandCounts(text).ok()) << text;
  }
}

}  // namespace
}  // namespace headrace
