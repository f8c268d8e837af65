// Address files, through which processes that share a folder find a server.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "headrace/cluster/address.h"

namespace headrace {

// Where to find a server: at a fixed address, or at the one that an address file holds now.
class Locator {
 public:
  Locator() = default;
  Locator(Address address) : address_(std::move(address)) {}

  // Accepts HOST:PORT and file:PATH. A relative path is fixed to the present working folder.
  // "file:5050" is a port of the host named "file".
  static StatusOr<Locator> Parse(std::string_view text);
  static StatusOr<Locator> OfFile(std::string_view path);

  // Reads the file anew. Any failure is Unavailable, since the server may yet write it.
  StatusOr<Address> Resolve() const;
  bool is_file() const { return !path_.empty(); }
  // As Parse takes it.
  std::string ToString() const { return is_file() ? "file:" + path_ : address_.ToString(); }

 private:
  Address address_;
  std::string path_;  // Absolute. Empty for a fixed address.
};

// Replaces the file in one step, so that no reader sees a part, and makes its folders. It holds one
// line, HOST:PORT, with this machine's name in place of a wildcard. A link is followed. A file that
// holds anything else is left alone.
Status WriteAddressFile(const std::string& path, const Address& address);
// Removes the file, unless another server has written its own address there since.
void RemoveAddressFile(const std::string& path, const Address& address);

}  // namespace headrace
