// One suite for all transports.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <set>

#include "headrace/base/host_limits.h"
#include "headrace/base/random.h"
#include "headrace/rpc/retry.h"
#include "headrace/rpc/stream.h"
#include "headrace/rpc/tcp.h"
#include "headrace/service/transport/outbox.h"
#include "headrace/service/transport/shared_arena.h"
#include "headrace/service/transport/shared_memory.h"

namespace headrace::service {
namespace {

using testing::HasSubstr;

class End final : public rpc::StreamEvents {
 public:
  void OnFrame(rpc::Frame frame) override {
    Change([&] { frames_.push_back(std::move(frame)); });
  }
  void OnClosed(const Status& reason) override {
    Change([&] { closed_ = reason; });
  }
  void Set(rpc::StreamPtr stream) {
    Change([&] { stream_ = std::move(stream); });
  }

  rpc::StreamPtr AwaitStream() {
    return Await([&] { return stream_ != nullptr; }, stream_);
  }
  std::vector<rpc::Frame> AwaitFrames(size_t count) {
    return Await([&] { return frames_.size() >= count; }, frames_);
  }
  Status AwaitClosed() {
    return Await([&] { return !closed_.ok(); }, closed_);
  }

  // No frame is received while `body` runs.
  void Stall(const std::function<void()>& body) { Change(body); }
  void DropFrames() {
    Change([&] { frames_.clear(); });
  }

  void Hangup() {
    rpc::StreamPtr stream;
    Change([&] { stream.swap(stream_); });
    if (stream) stream->Close(Error(StatusCode::kCancelled, "done"));
  }

 private:
  void Change(const std::function<void()>& change) {
    std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  template <typename T>
  T Await(const std::function<bool()>& done, const T& value) {
    std::unique_lock lock(mutex_);
    EXPECT_TRUE(changed_.wait_for(lock, std::chrono::seconds(30), done));
    return value;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  rpc::StreamPtr stream_;
  std::vector<rpc::Frame> frames_;
  Status closed_;
};

class Transport : public testing::TestWithParam<std::string> {
 protected:
  ~Transport() override {
    caller->Hangup();
    server->Hangup();
  }

  rpc::StreamPtr Connect(const std::string& token = "right") {
    const rpc::Accept accept = [end = server](rpc::StreamPtr stream) {
      end->Set(std::move(stream));
      return end;
    };
    if (GetParam() == "direct") {
      caller->Set(rpc::DialDirect(accept)(caller));
    } else if (GetParam() == "shared_memory") {
      listener = ListenSharedMemory(rpc::Token("right"), accept).value();
      caller->Set(DialSharedMemory(listener->name(), rpc::Token(token), caller));
    } else {
      port = rpc::TcpLoop::Make().value();
      const Address address =
          port->Listen({"127.0.0.1", 0}, {"right", "/test/Stream"}, accept, {}).value();
      rpc::Credentials credentials(token);
      if (GetParam() == "encrypted") credentials.encryption = rpc::Encryption::kAlways;
      loop = rpc::TcpLoop::Make().value();
      caller->Set(loop->Dial({"localhost", address.port}, {credentials, "/test/Stream"}, caller));
    }
    return caller->AwaitStream();
  }

  std::shared_ptr<End> caller = std::make_shared<End>();
  std::shared_ptr<End> server = std::make_shared<End>();
  std::unique_ptr<LocalListener> listener;
  std::unique_ptr<rpc::TcpLoop> port;
  std::unique_ptr<rpc::TcpLoop> loop;
};

std::string Pattern(size_t size, size_t seed) {
  std::string bytes(size, static_cast<char>(seed));
  for (size_t i = 0; i < size; i += 997) bytes[i] = static_cast<char>(i);
  return bytes;
}

TEST_P(Transport, CarriesFramesOfAnySizeInOrderBothWays) {
  const std::vector<size_t> sizes = {0, 1, 65'535, 65'536, 1 << 20, 5'000'001, 3, 65'536};
  const auto send_all = [&](rpc::Stream& stream) {
    for (size_t i = 0; i < sizes.size(); ++i) {
      stream.Send({Buffer::CopyOf("head"), Buffer::CopyOf(Pattern(sizes[i], i))});
    }
  };
  send_all(*Connect());
  send_all(*server->AwaitStream());
  for (const auto& end : {server, caller}) {
    const std::vector<rpc::Frame> frames = end->AwaitFrames(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_EQ(frames.at(i).size(), 2);
      EXPECT_TRUE(frames[i][1].view() == Pattern(sizes[i], i)) << sizes[i];
      EXPECT_EQ(reinterpret_cast<uintptr_t>(frames[i][1].data()) % Buffer::kAlignment, 0);
    }
  }
}

TEST_P(Transport, TheCallerLearnsWhyTheServerClosed) {
  Connect()->Send({Buffer::CopyOf("hello")});
  server->AwaitFrames(1);
  server->AwaitStream()->Close(InvalidArgument("no such lane"));
  EXPECT_EQ(caller->AwaitClosed(), InvalidArgument("no such lane"));
}

TEST_P(Transport, ALongReasonKeepsItsCodeAndItsStart) {
  Connect()->Send({Buffer::CopyOf("hello")});
  server->AwaitFrames(1);
  server->AwaitStream()->Close(InvalidArgument("no such lane", std::string(20'000, '%')));
  EXPECT_EQ(caller->AwaitClosed().code(), StatusCode::kInvalidArgument);
  EXPECT_THAT(Message(caller->AwaitClosed()), HasSubstr("no such lane%%%"));
}

TEST_P(Transport, TheServerLearnsThatTheCallerClosed) {
  Connect()->Send({Buffer::CopyOf("hello")});
  server->AwaitFrames(1);
  caller->Hangup();
  EXPECT_TRUE(rpc::IsPreemption(server->AwaitClosed()));
}

TEST_P(Transport, WhatWasReceivedIsNotOverwrittenAfterTheClose) {
  Connect();
  const std::shared_ptr<Allocator> own = server->AwaitStream()->allocator();
  Allocator& allocator = own ? *own : HeapAllocator();
  const auto filled = [&](char value) {
    Buffer buffer = allocator.Allocate(1 << 20).value();
    std::fill_n(buffer.data(), buffer.size(), value);
    return buffer;
  };
  server->AwaitStream()->Send({filled('a')});
  const Buffer kept = caller->AwaitFrames(1).at(0).at(0);
  caller->Hangup();
  server->Hangup();
  filled('b');
  EXPECT_TRUE(kept.view() == std::string(1 << 20, 'a'));
}

class GuardedTransport : public Transport {};

TEST_P(GuardedTransport, RefusesAWrongToken) {
  Connect("wrong")->Send({Buffer::CopyOf("code")});
  EXPECT_EQ(caller->AwaitClosed().code(), StatusCode::kUnauthenticated);
  EXPECT_TRUE(server->AwaitFrames(0).empty());
}

TEST_P(GuardedTransport, RefusesAMissingToken) {
  Connect("")->Send({Buffer::CopyOf("code")});
  EXPECT_EQ(caller->AwaitClosed().code(), StatusCode::kUnauthenticated);
  EXPECT_TRUE(server->AwaitFrames(0).empty());
}

TEST_P(GuardedTransport, KeepsTheOrderOfFramesThatFindTheSocketFull) {
  const rpc::StreamPtr stream = Connect();
  stream->Send({Buffer::CopyOf("hello")});
  server->AwaitFrames(1);
  server->DropFrames();
  uint64_t draws = 0;
  const auto random = [&] { return MixKey(1, ++draws) >> 32; };
  std::vector<rpc::Frame> sent;
  const auto send = [&](size_t count, size_t bytes_max) {
    for (; count > 0; --count) {
      rpc::Frame& frame = sent.emplace_back(1 + random() % 3);
      for (Buffer& part : frame) {
        part = Buffer::CopyOf(Pattern(random() % (bytes_max >> random() % 8), random()));
      }
      stream->Send(frame);
    }
  };
  for (const size_t bytes_max : {20'000, 300'000, 200}) {
    server->Stall([&] { send(200, bytes_max); });
    send(100, bytes_max);
    server->AwaitFrames(sent.size());
  }
  const std::vector<rpc::Frame> received = server->AwaitFrames(sent.size());
  ASSERT_EQ(received.size(), sent.size());
  for (size_t i = 0; i < sent.size(); ++i) {
    EXPECT_TRUE(std::ranges::equal(received[i], sent[i], {}, &Buffer::view, &Buffer::view)) << i;
  }
}

class LocalTransport : public Transport {};

TEST_P(LocalTransport, MemoryIsReturnedBeforeTheNextRequestArrives) {
  const rpc::StreamPtr stream = Connect();
  const std::shared_ptr<Allocator> allocator = server->AwaitStream()->allocator();
  std::set<const char*> blocks;
  for (size_t requests = 1; requests <= 50; ++requests) {
    Buffer part = allocator->Allocate(1 << 16).value();
    blocks.insert(part.data());
    server->AwaitStream()->Send({std::move(part)});
    caller->AwaitFrames(1);
    caller->DropFrames();
    stream->Send({Buffer::CopyOf("more")});
    server->AwaitFrames(requests);
  }
  EXPECT_LE(blocks.size(), 2);  // The writing thread may still hold the one before.
}

TEST(Outbox, ReturnsGoOutByThemselvesOnceTheyAreLarge) {
  Outbox outbox;
  outbox.EndTurn();
  std::string bytes;
  outbox.Return(1, 1 << 16);
  ASSERT_TRUE(outbox.TryTurn(bytes));
  outbox.EndTurn();
  outbox.Return(2, 1 << 16);
  outbox.Return(3, 64 << 20);
  ASSERT_FALSE(outbox.TryTurn(bytes));
  EXPECT_TRUE(outbox.Take(bytes));
  EXPECT_EQ(bytes.size(), 3 * sizeof(LocalRecord));
}

size_t OpenFiles() {
  return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
}

class Limit {
 public:
  Limit(int resource, rlim_t soft) : resource_(resource) {
    ::getrlimit(resource, &before_);
    const rlimit low{soft, before_.rlim_max};
    EXPECT_EQ(::setrlimit(resource, &low), 0);
  }
  ~Limit() { ::setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

TEST(SharedArena, SegmentsThatWaitToBeLentHoldAQuarterOfTheDescriptorsAtMost) {
  const Limit limit(RLIMIT_NOFILE, 128);
  SharedArena arena([](uint64_t) {});
  const size_t files = OpenFiles();
  std::vector<Buffer> parts(300);
  for (Buffer& part : parts) part = arena.Allocate(1 << 16).value();
  EXPECT_EQ(OpenFiles() - files, 32);
  for (const Buffer& part : parts) EXPECT_TRUE(arena.Lend(part).value().file.valid());
  EXPECT_EQ(OpenFiles(), files);
}

TEST(SharedArena, ReservesNothingForAPartThatTheHostCannotHold) {
  const Limit limit(RLIMIT_FSIZE, 1 << 20);  // Otherwise a failure would take the host's memory.
  SharedArena arena([](uint64_t) {});
  char never_read = 0;
  const size_t size = 2 * AvailableMemoryBytes();
  const Status status = arena.Lend(Buffer(nullptr, &never_read, size)).status();
  EXPECT_EQ(status.code(), StatusCode::kResourceExhausted);
  EXPECT_THAT(Message(status), HasSubstr("this host and its cgroups have"));
}

TEST(SharedArena, ASegmentThatThePeerKeepsIsRetired) {
  std::vector<uint64_t> retired;
  SharedArena arena([&](uint64_t segment) { retired.push_back(segment); });
  const auto lend = [&](bool may_reuse) {
    const SharedArena::Loan loan = arena.Lend(arena.Allocate(1 << 16).value()).value();
    arena.Return(loan.id, may_reuse);
    return loan.segment;
  };
  const uint64_t first = lend(true);
  EXPECT_EQ(lend(false), first);
  EXPECT_NE(lend(true), first);
  EXPECT_EQ(retired, std::vector{first});
}

std::string Name(const testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(All, Transport,
                         testing::Values("direct", "shared_memory", "tcp", "encrypted"), Name);
INSTANTIATE_TEST_SUITE_P(All, GuardedTransport,
                         testing::Values("shared_memory", "tcp", "encrypted"), Name);
INSTANTIATE_TEST_SUITE_P(All, LocalTransport, testing::Values("shared_memory"), Name);

}  // namespace
}  // namespace headrace::service
