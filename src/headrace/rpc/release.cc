#include "absl/strings/escaping.h"
#include "headrace/rpc/handshake.h"

namespace headrace::rpc {
namespace {

// Raised whenever peers of the previous version could misread what is sent.
constexpr char kProtocolVersion[] = "2";

// The text may come from an unauthenticated peer.
std::string Shown(const std::string& text) { return absl::CHexEscape(text.substr(0, 32)); }

std::string Describe(const Release& release) {
  return absl::StrCat(Shown(release.protocol), " (Headrace ", Shown(release.name), ")");
}

}  // namespace

Release Release::Ours() { return {kProtocolVersion, HEADRACE_VERSION}; }

Status ReleasesDiffer(const Release& server, const Release& caller) {
  return Error(StatusCode::kFailedPrecondition, "the server speaks protocol version ",
               Describe(server), " and the caller version ", Describe(caller),
               "; install the same Headrace release on both");
}

}  // namespace headrace::rpc
