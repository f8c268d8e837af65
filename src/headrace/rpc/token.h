// The shared secret with which callers prove who they are.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace::rpc {

inline constexpr size_t kTokenBytesMax = 1024;

// Takes the token from `file` if one is named, else from HEADRACE_TOKEN, else from
// headrace/token in the user's config folder, which is made, with mode 0600, if it is missing.
StatusOr<std::string> LoadToken(const std::string& file = "");

// Admits a caller that presents the server's token and protocol version. The token is compared in
// constant time, and first, so that a stranger learns nothing.
Status Admit(std::string_view token, std::string_view presented_token,
             std::string_view presented_version);

// For a caller that has reached a server of some other service.
inline Status AnotherKind() {
  return Error(StatusCode::kUnimplemented, "this is another kind of server");
}

}  // namespace headrace::rpc
