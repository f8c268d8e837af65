#include "headrace/cluster/address.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include "absl/strings/ascii.h"

namespace headrace {
namespace {

bool IsHost(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const std::string_view marks = bracketed ? ":.%" : ".-_";
  return !host.empty() && std::ranges::all_of(host, [&](char c) {
    return absl::ascii_isalnum(c) || marks.find(c) != std::string_view::npos;
  });
}

}  // namespace

StatusOr<Address> Address::Parse(std::string_view text) {
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    Address address{.host = std::string(text.substr(0, colon))};
    const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), address.port);
    if (error == std::errc() && end == text.end() && IsHost(address.host)) return address;
  }
  return InvalidArgument("'", Piece(text),
                         "' is not an address of the form HOST:PORT, such as 127.0.0.1:5050");
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

bool IsLoopback(std::string_view text) {
  const StatusOr<Address> address = Address::Parse(text);
  if (!address.ok()) return false;
  const std::string& host = address->host;
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return (numeric && host.starts_with("127.")) || host == "localhost" || host == "[::1]" ||
         address->IsWildcard();
}

}  // namespace headrace
