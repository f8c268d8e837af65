#include "headrace/base/status.h"

#include <cerrno>
#include <system_error>

#include "absl/strings/escaping.h"

namespace headrace {

std::string Quoted(std::string_view text) {
  constexpr size_t kQuotedMax = 200;
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(Piece(text.substr(0, kQuotedMax))),
                      text.size() > kQuotedMax ? "...'" : "'");
}

Status WithContext(const Status& status, std::string_view context) {
  if (status.ok()) return status;
  Status result = Error(status.code(), Piece(context), ": ", status.message());
  status.ForEachPayload(
      [&](absl::string_view name, const absl::Cord& payload) { result.SetPayload(name, payload); });
  return result;
}

Status SystemError(int error_number, std::string_view what) {
  StatusCode code = StatusCode::kFailedPrecondition;
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
      code = StatusCode::kNotFound;
      break;
    case EACCES:
    case EPERM:
      code = StatusCode::kPermissionDenied;
      break;
    case ENOMEM:
    case ENOSPC:
    case EMFILE:
    case ENFILE:
      code = StatusCode::kResourceExhausted;
      break;
    default:
      break;
  }
  return Error(code, Piece(what), ": ", std::generic_category().message(error_number));
}

}  // namespace headrace
