#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "headrace/rpc/channel_cache.h"
#include "headrace/rpc/tcp.h"

namespace headrace::rpc {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Answers with its name and the request, and counts its connections.
class Echo final : public UnaryService {
 public:
  explicit Echo(std::string name, const std::string& trusted = "127.0.0.0/8", uint16_t port = 0)
      : name_(std::move(name)),
        server_(UnaryServer::Start({this, "", Trust::Parse({trusted}).value(), 1000}, nullptr)),
        loop_(TcpLoop::Make().value()) {
    const auto adopt = [this](PendingConnection connection) {
      ++connections;
      server_->Adopt(std::move(connection));
    };
    listening = loop_->Listen({"127.0.0.1", port}, {}, {}, adopt).value();
    address = listening.ToString();
  }

  void OnCall(UnaryCallPtr call) override {
    call->Answer(PayloadOf(name_ + Joined(call->request())));
  }

  Address listening;
  std::string address;
  std::atomic<int> connections = 0;

 private:
  std::string name_;
  std::unique_ptr<UnaryServer> server_;
  std::unique_ptr<TcpLoop> loop_;
};

ChannelPtr OpenInTheClear(const Address& address) { return Channel::Open(address, nullptr); }

StatusOr<std::string> Ask(Channel& channel, const std::string& request,
                          const CallOptions& options = {}) {
  auto answer = std::make_shared<std::promise<StatusOr<Payload>>>();
  channel.Call("/test.Echo/Ask", PayloadOf(request), options,
               [answer](StatusOr<Payload> result) { answer->set_value(std::move(result)); });
  HR_ASSIGN_OR_RETURN(const Payload response, answer->get_future().get());
  return Joined(response);
}

StatusOr<std::string> Ask(ChannelCache& cache, const char* task, const std::string& request) {
  HR_ASSIGN_OR_RETURN(const auto channel, cache.Find(task));
  return Ask(*channel, request);
}

TEST(GrpcChannel, LooksNamesUpAsTheSystemDoes) {
  const Echo server("here");
  // Only the system's resolver knows this form of 127.0.0.1.
  const ChannelPtr channel = OpenInTheClear({"0x7f.1", server.listening.port});
  const CallOptions cancelled;
  cancelled.cancellation.Cancel(InvalidArgument("enough"));
  EXPECT_EQ(Ask(*channel, "?", cancelled).status(), InvalidArgument("enough"));
  EXPECT_EQ(Ask(*channel, "?").value(), "here?");
  EXPECT_EQ(Ask(*channel, "!").value(), "here!");
  EXPECT_EQ(server.connections, 1);
}

TEST(GrpcChannel, ReachesAServerThatIsBackWithoutABackOff) {
  const Address address = Echo("").listening;
  const ChannelPtr channel = OpenInTheClear(address);
  EXPECT_EQ(Ask(*channel, "").status().code(), StatusCode::kUnavailable);
  const Echo server("back", "127.0.0.0/8", address.port);
  EXPECT_EQ(Ask(*channel, "").value_or("still away"), "back");
}

TEST(GrpcChannel, CarriesEmptyMessagesAndResponsesOverGrpcsDefaultLimit) {
  for (const size_t size : {0, 5 << 20}) {
    const Echo server(std::string(size, 'x'));
    EXPECT_EQ(Ask(*OpenInTheClear(server.listening), "").value().size(), size);
  }
}

TEST(ChannelCache, DialsOnlyTheTasksThatAreUsedAndEachOnce) {
  const Echo ps("ps");
  const Echo used("used");
  const Echo unrelated("unrelated");
  ClusterSpec spec;
  ASSERT_EQ(spec.AddJob("ps", {{"0", ps.address}, {"1", "127.0.0.1:0"}}), Status());
  ASSERT_EQ(spec.AddJob("worker", {{"37", used.address}, {"4", unrelated.address}}), Status());
  ChannelCache cache(spec, OpenInTheClear);
  EXPECT_EQ(cache.List().size(), 4);
  EXPECT_THAT(cache.List({.job = "worker"}),
              ElementsAre(TaskName{"worker", 4}, TaskName{"worker", 37}));
  EXPECT_EQ(cache.Translate("/job:worker/task:4")->ToString(), unrelated.address);

  EXPECT_EQ(Ask(cache, "/job:worker/replica:0/task:37", "?").value(), "used?");
  EXPECT_EQ(Ask(cache, "/job:worker/replica:1/task:37/cpu:0", "!").value(), "used!");
  EXPECT_EQ(Ask(cache, "/job:ps/task:0", "").value(), "ps");
  EXPECT_EQ(used.connections, 1);
  EXPECT_EQ(unrelated.connections, 0);
  EXPECT_THAT(Message(cache.Find("/job:worker/task:5").status()), HasSubstr("tasks are 4, 37"));
  EXPECT_THAT(Message(cache.Find("/job:ps/task:1").status()), HasSubstr("port 0"));
  EXPECT_FALSE(Ask(cache, "/job:ps/task:0", std::string(2000, 'x')).ok());
}

TEST(UnaryServer, RefusesACallerThatIsNotTrusted) {
  const Echo server("", "10.0.0.0/8");
  ClusterSpec spec;
  ASSERT_EQ(spec.AddJob("a", {{"0", server.address}}), Status());
  ChannelCache cache(spec, OpenInTheClear);
  EXPECT_THAT(Message(Ask(cache, "/job:a/task:0", "").status()), HasSubstr("--trust 127.0.0.1"));
}

TEST(Trust, MatchesPrefixesOfBothFamilies) {
  const Trust trust = Trust::Parse({"10.2.0.0/15", "192.0.2.1", "fd00::/8"}).value();
  for (const char* peer : {"ipv4:10.3.255.1:9", "ipv4:192.0.2.1:9", "ipv6:%5Bfd12::1%5D:9",
                           "ipv6:[::ffff:10.2.0.1]:9"}) {
    EXPECT_EQ(trust.Admit(HostOfPeer(peer)), Status());
  }
  for (const char* peer : {"ipv4:10.4.0.1:9", "ipv4:192.0.2.2:9", "ipv6:[fe00::1]:9", "fd:7", ""}) {
    EXPECT_FALSE(trust.Admit(HostOfPeer(peer)).ok()) << peer;
  }
  for (const char* network : {"", "10.0.0.0/33", "10.0.0/8", "10", "host", "::/129", "10.0.0.0/"}) {
    EXPECT_FALSE(Trust::Parse({network}).ok()) << network;
  }
}

}  // namespace
}  // namespace headrace::rpc
