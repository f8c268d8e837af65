// Faults travel as absl::Status. These helpers build and pass them on.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace headrace {

using Status = absl::Status;
using StatusCode = absl::StatusCode;
template <typename T>
using StatusOr = absl::StatusOr<T>;

// Debian's Abseil has a string_view type of its own, so views need converting both ways.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }
inline std::string Message(const Status& status) { return std::string(status.message()); }

// Prepares untrusted text for a message: quoted, escaped, and truncated if it is long.
std::string Quoted(std::string_view text);

template <typename... Parts>
Status Error(StatusCode code, const Parts&... parts) {
  return {code, absl::StrCat(parts...)};
}

// The caller asked for something that makes no sense.
template <typename... Parts>
Status InvalidArgument(const Parts&... parts) {
  return Error(StatusCode::kInvalidArgument, parts...);
}

// A sample is damaged or does not fit the stage that it reached.
template <typename... Parts>
Status DataError(const Parts&... parts) {
  return Error(StatusCode::kDataLoss, parts...);
}

// A peer cannot be reached for now.
template <typename... Parts>
Status Unavailable(const Parts&... parts) {
  return Error(StatusCode::kUnavailable, parts...);
}

// Returns `status` with "context: " before its message. Keeps its code and payloads.
Status WithContext(const Status& status, std::string_view context);

// Describes a failed system call: "what: No such file or directory".
Status SystemError(int error_number, std::string_view what);

}  // namespace headrace

#define HR_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                  \
    if (::headrace::Status hr_status = (expression); !hr_status.ok()) return hr_status; \
  } while (false)

#define HR_JOIN_INNER(a, b) a##b
#define HR_JOIN(a, b) HR_JOIN_INNER(a, b)
#define HR_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return result.status();                   \
  target = *std::move(result)
#define HR_ASSIGN_OR_RETURN(target, expression) \
  HR_ASSIGN_OR_RETURN_INNER(HR_JOIN(hr_result_, __LINE__), target, expression)
