// What a peer that lacks the token sends to either end of a handshake.
#include "headrace/rpc/handshake.h"

#include "target.h"

namespace headrace::fuzz {
namespace {

rpc::Handshake MakeEnd(bool is_caller) {
  static const rpc::Credentials kCredentials(std::string(32, 't'));
  return is_caller ? rpc::Handshake::OfCaller(kCredentials, "link", "method").value()
                   : rpc::Handshake::OfServer(kCredentials, "link");
}

bool RunHandshake(uint8_t choice, std::string_view bytes) {
  rpc::Handshake end = MakeEnd(/*is_caller=*/choice % 2 == 1);
  const size_t piece_bytes = 1 + choice / 2;
  while (!bytes.empty()) {
    std::string_view piece = bytes.substr(0, piece_bytes);
    const size_t size = piece.size();
    if (!end.Feed(piece).ok()) return false;
    Require(!end.done(), "nobody gets in without the token");
    bytes.remove_prefix(size - piece.size());
    if (end.awaits_tls() && !end.OnTls("session").ok()) return false;
  }
  return true;
}

std::vector<Input> HandshakeSeeds() {
  const std::string hello = MakeEnd(/*is_caller=*/true).TakeOutput();
  rpc::Handshake server = MakeEnd(/*is_caller=*/false);
  std::string_view unread = hello;
  Require(server.Feed(unread).ok(), "a hello is accepted");
  return {{0, hello}, {255, server.TakeOutput()}};
}

}  // namespace

const Target kHandshake = {"handshake", RunHandshake, HandshakeSeeds};

}  // namespace headrace::fuzz
