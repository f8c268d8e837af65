#include <gtest/gtest.h>

#include "headrace/cluster/address.h"
#include "headrace/rpc/framing.h"
#include "headrace/rpc/retry.h"

namespace headrace::rpc {
namespace {

TEST(Address, ParsesHostsAndPorts) {
  for (const char* text : {"127.0.0.1:0", "node-7.cluster:65535", "[::1]:5050"}) {
    EXPECT_EQ(Address::Parse(text)->ToString(), text);
  }
  for (const char* text : {"", "host", ":1", "host:", "host:65536", "host:-1", "host:1x", "::1:5",
                           "unix:/a:1", "a b:1", "[]:1"}) {
    EXPECT_FALSE(Address::Parse(text).ok()) << text;
  }
}

TEST(Retry, OnlyThreeCodesCountAsPreemption) {
  std::vector<StatusCode> retried;
  for (int code = 0; code <= 16; ++code) {
    const Status status(static_cast<StatusCode>(code), "");
    if (IsPreemption(status)) retried.push_back(status.code());
  }
  EXPECT_EQ(retried,
            (std::vector{StatusCode::kCancelled, StatusCode::kAborted, StatusCode::kUnavailable}));
}

TEST(Retry, DelaysGrowToASecondAndResetOnSuccess) {
  Backoff backoff(1);
  const TimePoint now = TimePoint() + std::chrono::hours(1);
  EXPECT_TRUE(backoff.Due(now));
  for (int i = 0; i < 20; ++i) backoff.Failed(now);
  EXPECT_FALSE(backoff.Due(now + FromSeconds(0.49)));
  EXPECT_TRUE(backoff.Due(now + FromSeconds(1)));
  backoff.Succeeded();
  backoff.Failed(now);
  EXPECT_TRUE(backoff.Due(now + FromSeconds(0.05)));
}

TEST(Framing, FramesSurviveAnyCutting) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    std::vector<std::vector<std::string>> sent(3);
    std::string bytes;
    for (std::vector<std::string>& parts : sent) {
      Frame frame;
      for (uint64_t i = 1 + random.Below(3); i > 0; --i) {
        parts.emplace_back(random.Below(3) * 11, static_cast<char>(random.Next()));
        frame.push_back(Buffer::CopyOf(parts.back()));
      }
      bytes += FramePrefix(frame).view();
      for (const std::string& part : parts) bytes += part;
    }
    FrameAssembler assembler(HeapAllocator(), 1000);
    std::vector<Frame> frames;
    for (size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = 1 + random.Below(30);
      ASSERT_TRUE(assembler.Feed(std::string_view(bytes).substr(at, size), frames).ok());
    }
    std::vector<std::vector<std::string>> received;
    for (const Frame& frame : frames) {
      received.emplace_back();
      for (const Buffer& part : frame) received.back().emplace_back(part.view());
    }
    EXPECT_EQ(received, sent) << "seed " << seed;
  }
}

TEST(Framing, RefusesOversizedFramesBeforeAllocating) {
  std::vector<Frame> frames;
  const Frame large = {Buffer::Allocate(600), Buffer::Allocate(600)};
  EXPECT_FALSE(FrameAssembler(HeapAllocator(), 1000).Feed(FramePrefix(large).view(), frames).ok());
  EXPECT_FALSE(FrameAssembler(HeapAllocator(), 1000).Feed(std::string(8, '\xff'), frames).ok());
  EXPECT_FALSE(FrameAssembler(HeapAllocator(), 1000).Feed(std::string(8, '\0'), frames).ok());
}

}  // namespace
}  // namespace headrace::rpc
