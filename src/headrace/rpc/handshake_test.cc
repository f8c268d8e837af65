#include "headrace/rpc/handshake.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_replace.h"
#include "headrace/rpc/tls_session.h"

namespace headrace::rpc {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr char kToken[] = "0f1e2d3c4b5a69788796a5b4c3d2e1f0";
constexpr char kNetwork[] = "";

struct Side {
  std::string link;
  Encryption encryption = Encryption::kAuto;
  std::string token = kToken;
  std::string session = "one session";  // What TLS exports, if it is started.
};

// Both ends, with a relay between them that may change what passes.
struct Meeting {
  using Change = std::function<void(std::string& bytes, int flight)>;

  Meeting(const Side& near, const Side& far, const Change& change = {})
      : of_caller(near.token), of_server(far.token) {
    of_caller.encryption = near.encryption;
    of_server.encryption = far.encryption;
    caller = Handshake::OfCaller(of_caller, near.link, "method").value();
    server = Handshake::OfServer(of_server, far.link);
    for (int flight = 0; flight < 4; flight += 2) {
      Pass(*caller, *server, server_status, change, flight);
      Pass(*server, *caller, caller_status, change, flight + 1);
      if (caller->awaits_tls()) caller_status.Update(caller->OnTls(near.session));
      if (server->awaits_tls()) server_status.Update(server->OnTls(far.session));
    }
  }

  void Pass(Handshake& from, Handshake& to, Status& status, const Change& change, int flight) {
    std::string& bytes = flights.emplace_back(from.TakeOutput());
    if (change) change(bytes, flight);
    for (size_t i = 0; i < bytes.size() && status.ok(); ++i) {
      std::string_view byte(&bytes[i], 1);
      status = to.Feed(byte);
    }
  }

  bool opened() const { return caller->done() && server->done(); }

  Credentials of_caller;
  Credentials of_server;
  std::optional<Handshake> caller;
  std::optional<Handshake> server;
  Status caller_status;
  Status server_status;
  std::vector<std::string> flights;
};

TEST(Handshake, GoesWithoutTlsOnlyOnOneLocalLinkOrIfBothEndsHaveItOff) {
  using enum Encryption;
  const std::vector<std::tuple<Side, Side, bool>> cases = {
      {{"a"}, {"a"}, false},
      {{"a", kOff}, {"a"}, false},
      {{"a"}, {"a", kOff}, false},
      {{"a", kAlways}, {"a"}, true},
      {{"a"}, {"a", kAlways}, true},
      {{"a"}, {"relayed"}, true},
      {{"a"}, {kNetwork}, true},
      {{"a", kOff}, {"relayed", kOff}, true},
      {{"a", kOff}, {kNetwork, kOff}, true},
      {{kNetwork}, {kNetwork}, true},
      {{kNetwork, kOff}, {kNetwork}, true},
      {{kNetwork}, {kNetwork, kOff}, true},
      {{kNetwork, kOff}, {kNetwork, kOff}, false},
      {{kNetwork, kOff}, {"behind a sidecar", kOff}, false},
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(i);
    const auto& [near, far, is_encrypted] = cases[i];
    const Meeting meeting(near, far);
    EXPECT_TRUE(meeting.opened());
    EXPECT_EQ(meeting.caller->has_tls(), is_encrypted);
    EXPECT_EQ(meeting.server->has_tls(), is_encrypted);
    EXPECT_EQ(meeting.server->method(), "method");
    EXPECT_THAT(meeting.flights, testing::Each(Not(HasSubstr(kToken))));
  }
}

TEST(Handshake, AWrongTokenIsRefusedBeforeTheServerProvesAnything) {
  const std::string token = kToken;
  for (const std::string& wrong : {token.substr(1), token + "0", token + '\0', std::string("x")}) {
    const Meeting meeting({.link = "a", .token = wrong}, {"a"});
    EXPECT_EQ(meeting.server_status, WrongToken());
    EXPECT_EQ(meeting.caller_status, WrongToken());
    EXPECT_EQ(meeting.flights[3], FrameBytes(CloseFrame(WrongToken())));
  }
}

TEST(Handshake, NoByteCanBeChangedUnnoticed) {
  const Meeting plain({"a"}, {"a"});
  for (int target = 0; target < 4; ++target) {
    for (size_t at = 0; at < plain.flights[target].size(); ++at) {
      const Meeting meeting({"a"}, {"a"}, [&](std::string& bytes, int flight) {
        if (flight == target) bytes[at] ^= 1;
      });
      EXPECT_FALSE(meeting.caller->done()) << target << " " << at;
      EXPECT_EQ(meeting.server->done(), target == 3) << target << " " << at;
    }
  }
}

TEST(Handshake, ARelayCannotTalkTheEndsOutOfEncrypting) {
  const Meeting offer({"near"}, {"away"}, [](std::string& bytes, int) {
    bytes = absl::StrReplaceAll(bytes, {{"near", "away"}});
  });
  EXPECT_EQ(offer.server_status, WrongToken());
  EXPECT_FALSE(offer.caller->done());

  const auto say_direct = [](std::string& bytes, int flight) {
    if (flight == 1)
      bytes = "HEADRACE" + FrameBytes({Buffer::CopyOf("n"), Buffer::CopyOf("direct")});
  };
  const Meeting answer({kNetwork}, {kNetwork}, say_direct);
  EXPECT_THAT(Message(answer.caller_status), HasSubstr("will not encrypt"));
  EXPECT_EQ(answer.flights[2], "");
  EXPECT_EQ(Meeting({"near"}, {"away"}, say_direct).server_status, WrongToken());
}

TEST(Handshake, ProofsHoldForOneTlsSessionOnly) {
  const Meeting meeting({kNetwork}, {.link = kNetwork, .session = "the relay's own"});
  EXPECT_EQ(meeting.server_status, WrongToken());
  EXPECT_FALSE(meeting.caller->done());
}

TEST(Handshake, ProofsCanNeitherBeReplayedNorReflected) {
  const Meeting earlier({"a"}, {"a"});
  for (const int side : {0, 1}) {
    const Meeting replay({"a"}, {"a"}, [&](std::string& bytes, int flight) {
      if (flight % 2 == side) bytes = earlier.flights[flight];
    });
    EXPECT_EQ(side == 0 ? replay.server_status : replay.caller_status, WrongToken());
  }
  std::string proof;
  const Meeting mirror({"a"}, {"a"}, [&](std::string& bytes, int flight) {
    if (flight == 2) proof = bytes.substr(3 * sizeof(uint64_t), 32);
    if (flight == 3) bytes = FrameBytes({Buffer::CopyOf(proof)});
  });
  EXPECT_EQ(mirror.caller_status, WrongToken());
}

TEST(Handshake, AServerThatHasProvedNothingCannotDismissItsCaller) {
  const Meeting meeting({"a"}, {"a"}, [](std::string& bytes, int flight) {
    if (flight == 3) bytes = FrameBytes(CloseFrame(Error(StatusCode::kOutOfRange, "go home")));
  });
  EXPECT_EQ(meeting.caller_status, Error(StatusCode::kUnauthenticated, "go home"));
}

TEST(Handshake, AShortTokenStaysOnItsHost) {
  const std::string token(kNetworkTokenBytesMin - 1, 'x');
  EXPECT_TRUE(Meeting({.link = "a", .token = token}, {.link = "a", .token = token}).opened());
  EXPECT_THAT(Message(Handshake::OfCaller(token, kNetwork, "").status()), HasSubstr("too short"));
  EXPECT_TRUE(Handshake::OfCaller(token + "x", kNetwork, "").ok());
}

TEST(Handshake, AnotherReleaseOrProtocolIsRefusedByName) {
  const Release ours = Release::Ours();
  for (const Release& other :
       {Release{"9", ours.name}, Release{ours.protocol, std::string(ours.name.size(), '7')}}) {
    const Meeting meeting({"a"}, {"a"}, [&](std::string& bytes, int flight) {
      const std::string lines = other.protocol + "\n" + other.name;
      if (flight == 0) bytes.replace(kMagic.size() + 2, lines.size(), lines);
    });
    EXPECT_EQ(meeting.server_status, ReleasesDiffer(ours, other));
    EXPECT_EQ(meeting.caller_status, ReleasesDiffer(ours, other));
  }
}

// Until neither has anything to say. Returns what each has read.
std::pair<StatusOr<std::string>, StatusOr<std::string>> Converse(TlsSession& caller,
                                                                 TlsSession& server,
                                                                 std::string& wire) {
  StatusOr<std::string> heard[] = {std::string(), std::string()};
  TlsSession* ends[] = {&caller, &server};
  Buffer encrypted;
  for (int turn = 0; turn < 20; ++turn) {
    TlsSession& end = *ends[turn % 2];
    end.Feed(encrypted.view());
    for (std::array<char, 1000> room; heard[turn % 2].ok();) {
      const StatusOr<size_t> size = end.Read(room);
      if (!size.ok()) heard[turn % 2] = size.status();
      if (size.value_or(0) == 0) break;
      heard[turn % 2]->append(room.data(), *size);
    }
    encrypted = end.TakeOutput();
    wire += encrypted.view();
  }
  return {heard[0], heard[1]};
}

TEST(SharedKeyTls, CarriesBytesUnseenAfterAnEphemeralExchange) {
  TlsSession caller(Token(kToken), true);
  TlsSession server(Token(kToken), false);
  const std::string large(600'000, 'b');
  caller.Queue(Buffer::CopyOf("the caller's words"));
  server.Queue(Buffer::CopyOf(large));
  std::string wire;
  const auto [by_caller, by_server] = Converse(caller, server, wire);
  EXPECT_TRUE(by_caller.value() == large);
  EXPECT_EQ(by_server.value(), "the caller's words");
  EXPECT_EQ(caller.binding(), server.binding());
  EXPECT_EQ(wire.find("words"), std::string::npos);
  EXPECT_EQ(wire.find("bbbbbbbb"), std::string::npos);
  // The extension psk_key_exchange_modes, with psk_dhe_ke alone.
  EXPECT_NE(wire.find(std::string("\x00\x2d\x00\x02\x01\x01", 6)), std::string::npos);
}

TEST(SharedKeyTls, ChangesItsKeyAsItGoes) {
  TlsSession caller(Token(kToken), true);
  TlsSession server(Token(kToken), false);
  std::string wire;
  ASSERT_TRUE(Converse(caller, server, wire).second.ok());
  std::map<size_t, size_t> outputs_by_size;
  for (size_t i = 0; i <= kRecordsPerKey + 1; ++i) {
    caller.Queue(Buffer::CopyOf("x"));
    const Buffer encrypted = caller.TakeOutput();
    ++outputs_by_size[encrypted.size()];
    server.Feed(encrypted.view());
    char byte = 0;
    ASSERT_EQ(server.Read({&byte, 1}).value(), 1);
    ASSERT_EQ(byte, 'x');
  }
  // One has had the message KeyUpdate before it.
  ASSERT_EQ(outputs_by_size.size(), 2);
  EXPECT_EQ(outputs_by_size.rbegin()->second, 1);
}

TEST(SharedKeyTls, BothEndsLearnOfAWrongToken) {
  TlsSession caller(Token(std::string(kToken) + "0"), true);
  TlsSession server(Token(kToken), false);
  std::string wire;
  const auto [by_caller, by_server] = Converse(caller, server, wire);
  EXPECT_EQ(by_caller.status(), WrongToken());
  EXPECT_EQ(by_server.status(), WrongToken());
}

}  // namespace
}  // namespace headrace::rpc
