// A process's certificate, and whom it trusts.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

struct ssl_ctx_st;  // OpenSSL's SSL_CTX.
struct ssl_st;      // OpenSSL's SSL.

namespace headrace::rpc {

// Loaded TLS settings. Immutable, and so thread-safe.
class Tls {
 public:
  // The files' contents, as PEM. Each may be empty, but the first two only together.
  struct Settings {
    std::string certificate;  // With any intermediate ones after it.
    std::string key;
    std::string authorities;  // Empty: the system's.
    std::string name;         // To expect of every server, in place of the host that is dialled.
    bool mutual = false;      // Servers demand a certificate of each caller.
  };
  // What a server asks of its callers. A certificate that is shown must be valid.
  enum class Callers { kAnonymous, kMayShowCertificate, kMustShowCertificate };

  // From HEADRACE_TLS_CERT, _KEY, _CA, _NAME and _MUTUAL. Null if none of them is set.
  static StatusOr<std::shared_ptr<const Tls>> Load();

  const Settings& settings() const { return settings_; }
  bool mutual() const { return settings_.mutual; }

  // Fails without a certificate.
  Status CheckCanServe() const;
  // Makes `context` a server's, of TLS 1.2 or later. Fails without a certificate.
  Status Configure(ssl_ctx_st& context, Callers callers) const;

  // For TlsSession.
  ssl_ctx_st* context() const { return context_.get(); }

 private:
  explicit Tls(Settings settings) : settings_(std::move(settings)) {}

  Status Install(ssl_ctx_st& context) const;

  Settings settings_;
  std::shared_ptr<ssl_ctx_st> context_;
};

using TlsPtr = std::shared_ptr<const Tls>;

// Its code is Unauthenticated, so nobody tries again.
Status TlsMismatch(std::string_view cause);

// What a server with TLS tells a caller without.
Status TlsNeeded();

// Turns this thread's OpenSSL errors into advice, and clears them. `name` is the server name that a
// caller expected. A connection that was merely corrupted gives Unavailable.
Status ExplainTlsFailure(const ssl_st& ssl, const std::string& name);
// Likewise, for a session with the token's key.
Status ExplainSharedKeyFailure();

}  // namespace headrace::rpc
