#include "headrace/io/file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "headrace/base/random.h"
#include "headrace/io/file_testing.h"

namespace headrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> Texts(const StatusOr<std::vector<Buffer>>& buffers) {
  std::vector<std::string> texts;
  for (const Buffer& buffer : buffers.value()) texts.emplace_back(buffer.view());
  return texts;
}

// The same content on disk and at a URL.
class Files : public testing::Test {
 protected:
  Files() { std::ofstream(path) << "0123456789"; }
  ~Files() override { std::filesystem::remove(path); }

  const std::string path = absl::StrCat(testing::TempDir(), "file-", Entropy());
  const MemoryFile storage{"0123456789", /*chunk_bytes=*/3};
  File local{{path}};
  File remote = storage.Open({"test://a"});
};

TEST_F(Files, OnDiskAndAtAUrlReadAlike) {
  for (File* file : {&local, &remote}) {
    EXPECT_EQ(file->Size().value(), 10);
    const std::vector<ByteRange> ranges = {{7, 99}, {1, 3}, {20, 30}};
    EXPECT_THAT(Texts(file->ReadAt(ranges)), ElementsAre("789", "12", ""));
    const auto stream = file->Stream({8, 9}).value();
    EXPECT_EQ(stream->Next()->view(), "89");
    EXPECT_EQ(stream->Next()->size(), 0);
  }
}

TEST_F(Files, ReadManyKeepsTheOrderOfItsFiles) {
  std::vector<File::Ranges> files = {
      {remote, {{0, 1}, {1, 2}}}, {local, {{2, 3}}}, {remote, {{3, 4}}}};
  EXPECT_THAT(Texts(File::ReadMany(files)), ElementsAre("0", "1", "2", "3"));
}

TEST_F(Files, AnIdentityFollowsTheContentOrTheVersion) {
  const uint64_t before = local.Identity(4).value();
  EXPECT_EQ(remote.Identity(4).value(), before);
  std::ofstream(path) << "012345678x";
  EXPECT_NE(local.Identity(4).value(), before);
  EXPECT_NE(storage.Open({"test://a", 10, "etag:1"}).Identity(4).value(),
            storage.Open({"test://a", 10, "etag:2"}).Identity(4).value());
}

TEST_F(Files, AnotherSizeThanTheListedOneIsAnError) {
  File listed({path, 11});
  for (const Status& status :
       {listed.ReadAt(ByteRange{0, 1}).status(), listed.Stream({}).value()->Next().status()}) {
    EXPECT_THAT(Message(status), HasSubstr(path + ": it has 10 bytes, but had 11"));
  }
}

}  // namespace
}  // namespace headrace
