#include "headrace/rpc/credentials.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pwd.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "absl/strings/ascii.h"
#include "headrace/base/file_descriptor.h"
#include "headrace/base/random.h"
#include "headrace/cluster/launch.h"
#include "headrace/io/regular_file.h"
#include "headrace/rpc/openssl_use.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

constexpr int kKeyBytes = 32;
constexpr size_t kMadeTokenBytes = 32;
constexpr int kShortTokenRounds = 100'000;

StatusOr<std::string> Checked(std::string_view text, const std::string& origin) {
  std::string token(absl::StripAsciiWhitespace(Piece(text)));
  if (token.empty() || token.size() > kTokenBytesMax) {
    return InvalidArgument("the token in ", origin, " must have from 1 to ", kTokenBytesMax,
                           " characters");
  }
  return token;
}

StatusOr<std::string> ReadToken(const std::string& path) {
  const StatusOr<Buffer> text = ReadFile(path, 2 * kTokenBytesMax);
  if (!text.ok()) return InvalidArgument("cannot read the token file ", text.status().message());
  return Checked(text->view(), path);
}

std::filesystem::path DefaultFolder() {
  std::filesystem::path config = ProcessVariable("XDG_CONFIG_HOME").value_or("");
  if (config.empty()) {
    config = ProcessVariable("HOME").value_or("");
    if (const passwd* user = config.empty() ? ::getpwuid(::getuid()) : nullptr) {
      config = user->pw_dir;
    }
    config /= ".config";
  }
  return config / "headrace";
}

// Of several processes that race here, one wins, and none sees a half-written file.
Status MakeTokenFile(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (error) return SystemError(error.value(), path.parent_path().string());
  std::string temp_path = path.string() + ".XXXXXX";
  const FileDescriptor file(::mkstemp(temp_path.data()));
  if (!file.valid()) return SystemError(errno, path.string());
  const std::string text = RandomHex() + "\n";
  const bool made = ::write(file.get(), text.data(), text.size()) == std::ssize(text) &&
                    ::fsync(file.get()) == 0 &&
                    (::link(temp_path.c_str(), path.c_str()) == 0 || errno == EEXIST);
  Status status = made ? Status() : SystemError(errno, path.string());
  ::unlink(temp_path.c_str());
  return status;
}

const unsigned char* Bytes(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Empty if OpenSSL fails.
std::string DeriveKey(const std::string& token) {
  // The length is there because HMAC pads its key with zeros.
  const std::string salt = absl::StrCat("headrace token of length ", token.size());
  const int rounds = token.size() < kMadeTokenBytes ? kShortTokenRounds : 1;
  std::string key(kKeyBytes, '\0');
  const int result = PKCS5_PBKDF2_HMAC(token.data(), static_cast<int>(token.size()), Bytes(salt),
                                       static_cast<int>(salt.size()), rounds, EVP_sha256(),
                                       kKeyBytes, reinterpret_cast<unsigned char*>(key.data()));
  return result == 1 ? key : "";
}

StatusOr<Encryption> LoadEncryption() {
  const std::string value =
      absl::AsciiStrToLower(ProcessVariable("HEADRACE_ENCRYPTION").value_or(""));
  if (value.empty() || value == "auto") return Encryption::kAuto;
  if (value == "always") return Encryption::kAlways;
  if (value == "off") return Encryption::kOff;
  return InvalidArgument("HEADRACE_ENCRYPTION (--encryption) must be auto, always or off, not ",
                         Quoted(value));
}

}  // namespace

Token::Token(std::string text) : text_(std::move(text)) {
  if (text_.empty()) return;
  const OpenSslUse use;
  if (!use.status().ok()) return;
  // A process loads its token again for each loader, agent and call of status.
  static std::mutex mutex;
  static auto* const last = new Token();
  std::lock_guard lock(mutex);
  key_ = last->text_ == text_ && !last->key_.empty() ? last->key_ : DeriveKey(text_);
  *last = *this;
}

Status Token::CheckFitForNetwork() const {
  if (text_.size() >= kNetworkTokenBytesMin) return {};
  return InvalidArgument("the token is too short to resist guessing; beyond loopback it needs ",
                         kNetworkTokenBytesMin,
                         " characters or more, such as those of `openssl rand -hex 16`");
}

StatusOr<std::string> Token::Sign(std::initializer_list<std::string_view> parts) const {
  if (text_.empty()) return WrongToken();
  std::string message;
  for (std::string_view part : parts) absl::StrAppend(&message, part.size(), ":", Piece(part));
  const OpenSslUse use;
  HR_RETURN_IF_ERROR(use.status());
  std::string signature(kKeyBytes, '\0');
  if (key_.empty() || !HMAC(EVP_sha256(), key_.data(), kKeyBytes, Bytes(message), message.size(),
                            reinterpret_cast<unsigned char*>(signature.data()), nullptr)) {
    return Error(StatusCode::kInternal, "OpenSSL cannot compute HMAC-SHA-256");
  }
  return signature;
}

StatusOr<std::string> LoadToken(const std::string& file) {
  if (!file.empty()) return ReadToken(file);
  if (const std::string token = ProcessVariable("HEADRACE_TOKEN").value_or(""); !token.empty()) {
    return Checked(token, "HEADRACE_TOKEN");
  }
  const std::filesystem::path path = DefaultFolder() / "token";
  if (::access(path.c_str(), F_OK) != 0) {
    if (const Status made = MakeTokenFile(path); !made.ok()) {
      return InvalidArgument("HEADRACE_TOKEN is not set, and no token file can be made at ",
                             made.message());
    }
  }
  return ReadToken(path);
}

Status WrongToken() {
  return Error(StatusCode::kUnauthenticated,
               "wrong token; give every process the same one, in HEADRACE_TOKEN or in a token "
               "file (by default ~/.config/headrace/token)");
}

std::string RandomHex() {
  return absl::StrCat(absl::Hex(Entropy(), absl::kZeroPad16),
                      absl::Hex(Entropy(), absl::kZeroPad16));
}

StatusOr<Credentials> LoadCredentials(const std::string& token_file) {
  HR_ASSIGN_OR_RETURN(std::string token, LoadToken(token_file));
  return CredentialsFor(std::move(token));
}

StatusOr<Credentials> CredentialsFor(std::string token) {
  Credentials credentials(std::move(token));
  HR_ASSIGN_OR_RETURN(credentials.tls, Tls::Load());
  HR_ASSIGN_OR_RETURN(credentials.encryption, LoadEncryption());
  if (credentials.tls && credentials.encryption == Encryption::kOff) {
    return InvalidArgument(
        "HEADRACE_ENCRYPTION (--encryption) is off, but certificates always encrypt; unset it or "
        "the HEADRACE_TLS_ variables");
  }
  return credentials;
}

}  // namespace headrace::rpc
