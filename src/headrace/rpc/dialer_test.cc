#include "headrace/rpc/dialer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>
#include <thread>

#include "headrace/rpc/handshake.h"
#include "headrace/rpc/socket.h"
#include "headrace/rpc/stream_calls.h"

namespace headrace::rpc {
namespace {

const TcpLoop::Service kService = {.credentials = "secret", .method = "/test.Calls"};

enum class Way { kWithToken, kForGuest, kToStock };

// Says how each call came, but leaves "/test.Calls/Hold" open until it is cancelled.
class Server final : public UnaryService {
 public:
  explicit Server(Way way = Way::kWithToken, const std::string& trusted = "127.0.0.1") {
    const Trust trust = Trust::Parse({trusted}).value();
    if (way == Way::kToStock) {
      grpc_ = UnaryServer::Start({this, "", trust, 1000}, nullptr);
      Listener listener = Listener::Open({"127.0.0.1", 0}).value();
      address = listener.address;
      port_ = std::jthread([this,
                            socket = std::move(listener.socket)](const std::stop_token& stop) {
        for (pollfd event{socket.get(), POLLIN}; !stop.stop_requested();) {
          if (::poll(&event, 1, 10) != 1) continue;
          grpc_->Adopt({FileDescriptor(::accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK))});
        }
      });
      return;
    }
    TcpLoop::Service service = kService;
    service.other_methods[ForwardedMethod(service.method)] = ServeForwardedCalls(*this, trust);
    address = loop_->Listen({"127.0.0.1", 0}, service, ServeCalls(*this), {}).value();
  }

  void OnCall(UnaryCallPtr call) override {
    if (call->method() == "/test.Calls/Fail") return call->Fail(InvalidArgument("as asked"), {});
    if (call->method() != "/test.Calls/Hold")
      return call->Answer(PayloadOf(call->has_token() ? "with the token" : "forwarded"));
    guard_ = call->cancellation().OnCancel([this, call](const Status& reason) {
      call->Fail(reason, {});
      released.set_value();
    });
    held.set_value();
  }

  void Stop() { loop_ = nullptr; }

  Address address;
  std::promise<void> held;
  std::promise<void> released;

 private:
  std::unique_ptr<UnaryServer> grpc_;
  std::jthread port_;  // Gives gRPC every connection, as a stock server does.
  Cancellation::Guard guard_;
  std::unique_ptr<TcpLoop> loop_ = TcpLoop::Make().value();
};

std::future<std::string> Start(Channel& channel, const std::string& name,
                               const CallOptions& options = {}) {
  const auto answer = std::make_shared<std::promise<std::string>>();
  channel.Call("/test.Calls/" + name, PayloadOf("?"), options,
               [answer](const StatusOr<Payload>& result) {
                 answer->set_value(result.ok() ? Joined(*result) : result.status().ToString());
               });
  return answer->get_future();
}

class DialerTest : public testing::TestWithParam<Way> {
 protected:
  Server server{GetParam()};
  const bool with_token = GetParam() != Way::kForGuest;
  const std::unique_ptr<TcpLoop> loop = TcpLoop::Make().value();
  Dialer dialer{*loop, kService};
  const ChannelPtr channel = dialer.Open(server.address, with_token);
  const std::string rights = GetParam() == Way::kWithToken ? "with the token" : "forwarded";
};

TEST_P(DialerTest, OnlyACallWithTheTokenToOurServerHasItsRights) {
  EXPECT_EQ(Start(*channel, "Ask").get(), rights);
  EXPECT_EQ(dialer.Open(server.address, with_token), channel);
}

TEST_P(DialerTest, AFailureKeepsItsCodeAndWords) {
  EXPECT_EQ(Start(*channel, "Fail").get(), "INVALID_ARGUMENT: as asked");
  EXPECT_EQ(Start(*channel, "Ask").get(), rights);
}

TEST_P(DialerTest, AWaitingCallHoldsUpNoOtherAndIsCancelledAtBothEnds) {
  const CallOptions options;
  auto waiting = Start(*channel, "Hold", options);
  server.held.get_future().wait();
  EXPECT_EQ(Start(*channel, "Ask").get(), rights);
  options.cancellation.Cancel(Error(StatusCode::kAborted, "enough"));
  EXPECT_EQ(waiting.get(), "ABORTED: enough");
  server.released.get_future().wait();
}

INSTANTIATE_TEST_SUITE_P(Ways, DialerTest,
                         testing::Values(Way::kWithToken, Way::kForGuest, Way::kToStock));

TEST(Dialer, AForwardedCallNeedsATrustedHost) {
  const Server server(Way::kForGuest, "127.0.0.2");
  const auto loop = TcpLoop::Make().value();
  Dialer dialer(*loop, kService);
  EXPECT_THAT(Start(*dialer.Open(server.address, false), "Ask").get(),
              testing::HasSubstr("--trust 127.0.0.1"));
}

TEST(Dialer, OurServerOfAnotherKindIsNotTriedByGrpc) {
  const Server server;
  const auto loop = TcpLoop::Make().value();
  Dialer dialer(*loop, {.credentials = kService.credentials, .method = "/test.Other"});
  EXPECT_EQ(Start(*dialer.Open(server.address, true), "Ask").get(), AnotherKind().ToString());
}

TEST(Dialer, AWrongTokenIsRefused) {
  const Server server;
  const auto loop = TcpLoop::Make().value();
  Dialer dialer(*loop, {.credentials = "wrong", .method = kService.method});
  EXPECT_THAT(Start(*dialer.Open(server.address, true), "Ask").get(), testing::HasSubstr("token"));
}

TEST(Dialer, ACallEndsWithItsServer) {
  Server server;
  const auto loop = TcpLoop::Make().value();
  Dialer dialer(*loop, kService);
  auto waiting = Start(*dialer.Open(server.address, true), "Hold");
  server.held.get_future().wait();
  server.Stop();
  EXPECT_THAT(waiting.get(), testing::StartsWith("UNAVAILABLE"));
}

}  // namespace
}  // namespace headrace::rpc
