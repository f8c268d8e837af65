#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstring>
#include <fstream>

#include "headrace/base/random.h"
#include "headrace/pipeline/sample.h"
#include "headrace/service/constants/layout.h"
#include "headrace/service/constants/shared_constant.h"

namespace headrace::service {
namespace {

constexpr int64_t kSize = 300'000;

Element Array(Buffer bytes) {
  const Shape shape = {static_cast<int64_t>(bytes.size())};
  return Element(Tensor(DType::kUint8, shape, std::move(bytes)));
}

Element Filled(char value) { return Array(Buffer::CopyOf(std::string(kSize, value))); }

Buffer Joined(const std::vector<Buffer>& buffers) {
  std::string bytes;
  for (const Buffer& buffer : buffers) bytes += buffer.view();
  return Buffer::CopyOf(bytes);
}

TEST(SharedConstant, EqualValuesAreOneCopyThatOthersFindByName) {
  const SharedConstant::Ptr first = SharedConstant::From(Filled('a')).value();
  EXPECT_EQ(SharedConstant::From(Filled('a')).value(), first);
  EXPECT_NE(SharedConstant::From(Filled('b')).value()->digest(), first->digest());
  const Element read = SharedConstant::ReadNamed(first->name()).value();
  EXPECT_EQ(read.As<Tensor>()->data().view(), std::string(kSize, 'a'));
  EXPECT_FALSE(SharedConstant::ReadNamed(first->name() + "x").ok());
}

TEST(ConstantSearch, WaitsForWhoeverFillsItUntilThatStandsStill) {
  const std::string digest = std::to_string(Entropy());
  const TimePoint start = Clock::now();
  const SharedConstant::Ptr filling = ConstantSearch(digest, 4).Poll(start).value();
  ConstantSearch patient(digest, 4);
  EXPECT_EQ(patient.Poll(start).value(), nullptr);
  ASSERT_TRUE(filling->Append("ab").ok());
  EXPECT_EQ(patient.Poll(start + std::chrono::minutes(1)).value(), nullptr);
  const SharedConstant::Ptr own = patient.Poll(start + std::chrono::minutes(2)).value();
  ASSERT_NE(own, nullptr);
  EXPECT_NE(own->name(), filling->name());
  EXPECT_FALSE(own->Append("abcde").ok());
  ASSERT_TRUE(own->Append("abcd").ok());
  EXPECT_EQ(ConstantSearch(digest, 4).Poll(start).value()->bytes().view(), "abcd");
}

TEST(Layout, AMappedFileGoesByItsPathAndMustBeTheSame) {
  const std::string path = testing::TempDir() + "mapped" + std::to_string(Entropy());
  const auto write = [&](const std::string& contents) {
    std::ofstream(path + ".new") << contents;
    std::rename((path + ".new").c_str(), path.c_str());
  };
  write(std::string(7, '-') + std::string(kSize, 'm'));
  const FileDescriptor file(::open(path.c_str(), O_RDONLY));
  auto* mapping =
      static_cast<char*>(::mmap(nullptr, kSize + 7, PROT_READ, MAP_SHARED, file.get(), 0));
  const Buffer bytes = Joined(LayOut(Array(Buffer(nullptr, mapping + 7, kSize))).value());
  EXPECT_LT(bytes.size(), 1000);
  EXPECT_EQ(ReadLayout(bytes)->As<Tensor>()->data().view(), std::string(kSize, 'm'));
  for (const std::string& other : {std::string(kSize + 7, 'x'), std::string("short")}) {
    write(other);
    EXPECT_TRUE(IsWorkerFault(ReadLayout(bytes).status()));
  }
  std::remove(path.c_str());
  EXPECT_TRUE(IsWorkerFault(ReadLayout(bytes).status()));
  ::munmap(mapping, kSize + 7);
}

TEST(Layout, DamagedBytesAreAnError) {
  const Buffer bytes = Joined(LayOut(Filled('a')).value());
  for (const size_t size : {0, 7, 8, 20, 64, 200, 299'999}) {
    EXPECT_FALSE(ReadLayout(bytes.Slice(0, size)).ok()) << size;
  }
  std::memset(bytes.data(), 0xff, 8);
  EXPECT_FALSE(ReadLayout(bytes).ok());
}

}  // namespace
}  // namespace headrace::service
