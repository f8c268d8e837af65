#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

struct Address {
  // Accepts HOST:PORT, with an IPv6 host in brackets.
  static StatusOr<Address> Parse(std::string_view text);

  std::string ToString() const { return absl::StrCat(host, ":", port); }
  bool IsWildcard() const { return host == "0.0.0.0" || host == "[::]"; }

  std::string host;
  uint16_t port = 0;
};

// Whether dialling this HOST:PORT reaches the caller's own host. No name is looked up.
bool IsLoopback(std::string_view text);

// This machine's name.
std::string HostName();

}  // namespace headrace
