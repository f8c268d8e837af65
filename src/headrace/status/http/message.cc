// The part of HTTP/1.1 that a read-only port needs: one request on each connection, whose body is
// never read. Ranges and compression are ignored, so a caller cannot choose what its answer costs.
// A library's server would give each connection a thread, and idle callers could starve the probes.
#include "headrace/status/http/message.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "headrace/base/status.h"

namespace headrace::status {
namespace {

constexpr size_t kHeadBytesMax = 32 << 10;
constexpr size_t kLineBytesMax = 8 << 10;

constexpr absl::string_view kMethods[] = {"GET",     "HEAD",    "POST",  "PUT",  "DELETE",
                                          "CONNECT", "OPTIONS", "TRACE", "PATCH"};

constexpr char kFixedHeaders[] =
    "Allow: GET, HEAD\r\n"
    "Cache-Control: no-store\r\n"
    "Connection: close\r\n"
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "X-Content-Type-Options: nosniff\r\n";

// The request line and the headers. Empty if they have not ended within the limit.
std::string_view HeadOf(std::string_view received) {
  const size_t end = received.substr(0, kHeadBytesMax).find("\r\n\r\n");
  return received.substr(0, end == std::string_view::npos ? 0 : end);
}

std::string PathOf(absl::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  std::string path;
  for (size_t i = 0; i < target.size(); ++i) {
    const bool is_escape = target[i] == '%' && i + 2 < target.size() &&
                           absl::ascii_isxdigit(target[i + 1]) &&
                           absl::ascii_isxdigit(target[i + 2]);
    path += is_escape ? absl::HexStringToBytes(target.substr(i + 1, 2))[0] : target[i];
    if (is_escape) i += 2;
  }
  return path;
}

// None if it is malformed.
std::optional<HttpRequest> ParseHead(std::string_view head) {
  const std::vector<absl::string_view> lines = absl::StrSplit(Piece(head), "\r\n");
  const std::vector<absl::string_view> words = absl::StrSplit(lines[0], ' ', absl::SkipEmpty());
  if (words.size() != 3 || std::ranges::count(kMethods, words[0]) == 0 ||
      (words[2] != "HTTP/1.1" && words[2] != "HTTP/1.0")) {
    return std::nullopt;
  }
  HttpRequest request{std::string(words[0]), PathOf(words[1])};
  for (const absl::string_view line : lines) {
    if (line.size() > kLineBytesMax) return std::nullopt;
    if (!request.host.empty() || !absl::StartsWithIgnoreCase(line, "Host:")) continue;
    request.host = std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return request;
}

std::string Serialize(const HttpAnswer& answer, bool with_body = true) {
  return absl::StrCat("HTTP/1.1 ", answer.status, "\r\n", kFixedHeaders,
                      "Content-Type: ", answer.type, "\r\nContent-Length: ", answer.body.size(),
                      "\r\n\r\n", with_body ? Piece(answer.body) : "");
}

}  // namespace

bool IsAnswerable(std::string_view received) {
  if (received.empty()) return false;
  // Our own greeting starts with capitals too, but a request line has no control characters.
  const std::string_view line = received.substr(0, received.find_first_of("\r\n"));
  const bool is_foreign =
      !absl::ascii_isupper(received.front()) || std::ranges::any_of(line, absl::ascii_iscntrl);
  return is_foreign || received.size() >= kHeadBytesMax || !HeadOf(received).empty() ||
         received.find("\n\n") != std::string_view::npos;
}

std::string Respond(std::string_view received,
                    const std::function<HttpAnswer(const HttpRequest&)>& route) {
  const std::string_view head = HeadOf(received);
  if (head.empty() && received.size() >= kHeadBytesMax) {
    return Serialize({"431 Request Header Fields Too Large"});
  }
  if (head.substr(0, head.find('\r')).size() > kLineBytesMax)
    return Serialize({"414 URI Too Long"});
  const std::optional<HttpRequest> request = ParseHead(head);
  if (!request) return Serialize({"400 Bad Request"});
  return Serialize(route(*request), request->method != "HEAD");
}

}  // namespace headrace::status
