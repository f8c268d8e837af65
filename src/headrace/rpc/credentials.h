// All that one end of a connection needs to prove itself, and to check the other.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace::rpc {

inline constexpr size_t kTokenBytesMax = 1024;
// The shortest token allowed beyond loopback. An eavesdropper can test guesses offline against a
// proof from the handshake.
inline constexpr size_t kNetworkTokenBytesMin = 20;

// The shared secret with which both ends of a connection prove who they are.
class Token {
 public:
  // An empty token, with which every handshake fails.
  Token() = default;
  // Derives the signing key. For a token shorter than a generated one, that is deliberately slow.
  explicit Token(std::string text);

  // Only for handing it to a process that this one starts.
  const std::string& text() const { return text_; }
  Status CheckFitForNetwork() const;
  // An HMAC of `parts` (32 bytes), which only a holder of the token can compute.
  StatusOr<std::string> Sign(std::initializer_list<std::string_view> parts) const;

 private:
  std::string text_;
  std::string key_;
};

// Takes the token from `file` if one is named, else from HEADRACE_TOKEN, else from
// headrace/token in the user's config folder, which is made, with mode 0600, if it is missing.
StatusOr<std::string> LoadToken(const std::string& file = "");

Status WrongToken();

// 128 unpredictable bits, as 32 hexadecimal digits.
std::string RandomHex();

class Tls;

// Which TCP connections are encrypted, if there are no certificates. With them, all are.
enum class Encryption {
  kAuto,    // All but those that go straight from one process to another over loopback.
  kAlways,  // Those too.
  kOff,     // Not those over the network either, if the other end has it off too.
};

struct Credentials {
  Credentials() = default;
  Credentials(Token token_in) : token(std::move(token_in)) {}
  Credentials(std::string token_in) : token(std::move(token_in)) {}
  Credentials(const char* token_in) : token(token_in) {}

  Token token;
  std::shared_ptr<const Tls> tls;  // Null without certificates.
  Encryption encryption = Encryption::kAuto;
};

// `token`, HEADRACE_ENCRYPTION, and the TLS files that the environment names.
StatusOr<Credentials> CredentialsFor(std::string token);
// Likewise, with the token as LoadToken finds it.
StatusOr<Credentials> LoadCredentials(const std::string& token_file = "");

}  // namespace headrace::rpc
