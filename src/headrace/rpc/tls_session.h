// TLS for one of our TCP streams, as bytes in and bytes out. Internal.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <string_view>

#include "headrace/base/buffer.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/tls.h"

struct ssl_st;  // OpenSSL's SSL.

namespace headrace::rpc {

// The first byte of every TLS connection.
inline constexpr char kTlsHandshake = 0x16;

// How many records are sent before the key is updated. An AES-GCM key is safe for about 2^24
// records, which a trainer reads within an hour, and OpenSSL does not update it by itself.
inline constexpr size_t kRecordsPerKey = 1 << 16;

// Encrypts and decrypts one connection's bytes. The owner does the socket IO. Not thread-safe.
class TlsSession {
 public:
  // What OpenSSL reads and writes.
  struct BioBuffers {
    std::string_view input;
    std::string output;
  };

  // Whether `bytes` hold all of the first record.
  static bool IsWholeHello(std::string_view bytes);
  // Whether that record asks for our streams, and not for gRPC or anything else.
  static bool IsOurHello(std::string_view bytes);
  // OpenSSL's callback for the server's side of ALPN.
  static int ChooseProtocol(ssl_st*, const unsigned char** chosen, unsigned char* size,
                            const unsigned char*, unsigned, void*);

  // A server's end, with a certificate.
  explicit TlsSession(const Tls& tls);
  // A caller's end, which checks that the certificate is for `host`.
  TlsSession(const Tls& tls, std::string_view host);
  // Either end of TLS 1.3 with a pre-shared key from `token`, and an ephemeral key exchange.
  TlsSession(const Token& token, bool is_caller);
  TlsSession(const TlsSession&) = delete;
  ~TlsSession();

  // Whether the peer has been verified. Nothing that is queued goes out before.
  bool established() const { return !binding_.empty(); }
  // Once it is established: a value that only this session's two ends know.
  const std::string& binding() const { return binding_; }

  void Queue(Buffer plain);
  size_t queued_bytes() const { return queued_bytes_; }
  // The next bytes for the peer, of a bounded size. Empty if there are none.
  Buffer TakeOutput();
  // Drops what is queued, and produces no more output.
  void StopOutput();

  // Borrows `from_peer` until Read gives nothing or fails.
  void Feed(std::string_view from_peer) { bio_.input = from_peer; }
  // Decrypts into `room`, and returns the number of bytes, or zero if it needs more input. Either
  // way, TakeOutput may have new bytes. After an error, those are the alert for the peer.
  StatusOr<size_t> Read(std::span<char> room);

 private:
  Status Open(ssl_ctx_st* context, bool is_caller);
  Status ContinueHandshake();
  // Translates the `result` of an OpenSSL call. OK if OpenSSL only needs more input.
  Status StatusOf(int result) const;
  void EncryptRecord();

  ssl_st* ssl_ = nullptr;
  BioBuffers bio_;
  std::string name_;        // The name that a caller expects in the certificate.
  std::string shared_key_;  // Empty with certificates.
  std::string binding_;
  bool output_stopped_ = false;
  Status failure_;
  std::deque<Buffer> queue_;
  size_t queued_bytes_ = 0;
  size_t records_of_key_ = 0;
};

}  // namespace headrace::rpc
