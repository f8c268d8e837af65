// How each of our connections opens: the ends compare releases, settle whether to encrypt, and
// prove to each other that they have the token.
//
//   caller  "HEADRACE", a 16-bit little-endian size, and four lines: its protocol version, its
//           release, a nonce and its offer
//   server  "HEADRACE", and a frame (framing.h) of a nonce and either "tls" or "direct"
//           After "tls", the rest is inside TLS 1.3 with a key that is derived from the token.
//   caller  a frame of its proof and the method
//   server  a frame of its proof
//
// The server may send a close frame in place of either frame. A proof is the token's signature of
// the role, the method, both first messages and, under TLS, a value exported from that session. The
// caller proves first, so that an attacker who merely connects gets nothing to test guesses
// against.
//
// An offer says why the caller could do without encryption: it is the name of a connection within
// the host, or "off". The server answers "direct" only if it computes the same offer, or if
// certificates encrypt the connection already. So a relay sees only ciphertext, and if it alters
// the offer or the answer, the proofs fail.
#pragma once

#include <string>
#include <string_view>

#include "headrace/base/status.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/framing.h"

namespace headrace::rpc {

// For a caller that has reached a Headrace server of some other service.
inline Status AnotherKind() {
  return Error(StatusCode::kUnimplemented, "this is another kind of server");
}
// For a caller that has reached a program other than Headrace.
inline Status NotHeadrace() {
  return Error(StatusCode::kUnimplemented,
               "this is another kind of server, or a server's --http port in place of its --listen "
               "port");
}

// One end of the handshake. It consumes and produces bytes, and does no IO. Not thread-safe.
class Handshake {
 public:
  // `local_link` is this end's name for a connection within the host (LoopbackEndpoints in
  // socket.h), and empty for any other. Both borrow `credentials`.
  static StatusOr<Handshake> OfCaller(const Credentials& credentials, std::string local_link,
                                      std::string method);
  static Handshake OfServer(const Credentials& credentials, std::string local_link);

  // Takes from the front of `bytes`, until it is done or awaits TLS. After an error it must not be
  // called again, and a server's output then tells the caller why.
  Status Feed(std::string_view& bytes);
  // The number of bytes that it needs next, for a reader that must not read past the handshake.
  size_t wanted_bytes() const;
  std::string TakeOutput() { return std::exchange(output_, {}); }

  // Whether TLS with the token's key is to start, after the output so far.
  bool awaits_tls() const { return step_ == Step::kTls; }
  // Says that TLS of either kind is established. `binding` is its exported value.
  Status OnTls(std::string binding);
  bool has_tls() const { return !binding_.empty(); }

  // Whether the peer has sent kMagic.
  bool is_recognised() const { return step_ != Step::kMagic; }
  // Whether the peer has proved the token.
  bool done() const { return step_ == Step::kDone; }
  const std::string& method() const { return method_; }

 private:
  // What this end waits for. Only a server has kSize and kHello, and only a caller kAnswer.
  enum class Step { kMagic, kSize, kHello, kAnswer, kTls, kProof, kDone };

  Handshake(const Credentials& credentials, std::string local_link, bool is_caller);

  bool ReadsFrames() const { return step_ == Step::kAnswer || step_ == Step::kProof; }
  Status Take(std::string_view bytes);
  Status OnHello();
  Status OnAnswer(const Frame& frame);
  Status OnProof(const Frame& frame);
  // Handles a close frame from a server that has not proved the token.
  Status OnRefusal(const Status& reason) const;
  Status AwaitProof();
  StatusOr<std::string> Proof(bool of_caller) const;
  void QueueFrame(const Frame& frame);

  const Credentials* credentials_;
  std::string local_link_;
  bool is_caller_;
  Step step_ = Step::kMagic;
  std::string field_;  // What has come of the magic, the size or the hello.
  size_t field_bytes_ = kMagic.size();
  FrameAssembler assembler_;
  std::string output_;
  std::string offer_;
  std::string method_;
  std::string hello_;
  std::string answer_;
  std::string binding_;
};

struct Release {
  static Release Ours();
  // The first release, whose handshake did not name it.
  static Release First() { return {"1", "0.1.0"}; }

  bool operator==(const Release&) const = default;

  std::string protocol;
  std::string name;
};

// The error for a mismatch, which names both releases.
Status ReleasesDiffer(const Release& server, const Release& caller);

}  // namespace headrace::rpc
