#include "headrace/rpc/credentials.h"

#include "absl/strings/ascii.h"
#include "headrace/cluster/launch.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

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

StatusOr<Credentials> LoadCredentials(const std::string& token_file) {
  HR_ASSIGN_OR_RETURN(std::string token, LoadToken(token_file));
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
