// What all server subcommands share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/base/file_descriptor.h"
#include "headrace/cluster/cluster_spec.h"
#include "headrace/io/data_root.h"
#include "headrace/rpc/credentials.h"
#include "headrace/rpc/trust.h"

namespace headrace::cli {

struct ServerFlags {
  std::string listen;
  std::string advertise;
  std::string address_file;  // To be written.
  std::string http;
  std::string token_file;
  int token_descriptor = -1;
  Duration exit_when_idle{};  // Zero: never.
  int exit_with_parent = 0;
  bool quiet = false;
  bool prints_address = true;
};

// For stock tf.data clients.
struct StockClientFlags {
  std::vector<std::string> trust;
  std::string data_root;
};

// Puts the flag's name before an error.
template <typename T>
StatusOr<T> OfFlag(const char* flag, StatusOr<T> value) {
  if (!value.ok()) return WithContext(value.status(), flag);
  return value;
}

StatusOr<Address> AddressOfFlag(const char* flag, const std::string& text);
StatusOr<rpc::Trust> TrustOfFlag(const std::vector<std::string>& networks);
// None if --data-root is not given.
StatusOr<std::optional<DataRoot>> DataRootOfFlag(const std::string& folder);
// From --cluster, which gives JSON or a file of it.
StatusOr<ClusterSpec> ClusterOfFlag(const std::string& json_or_file);

// From --advertise, whose port may be left out.
StatusOr<Address> ParseAdvertise(const std::string& text);

// A child process gets the token through a file descriptor, because users' code would inherit an
// environment variable and pass it on.
inline constexpr char kTokenDescriptorFlag[] = "--token-fd";

// A file in memory that has the token, and stays open across an exec.
StatusOr<FileDescriptor> TokenDescriptor(const rpc::Token& token);

// A server's credentials. Closes the descriptor of --token-fd, and unsets HEADRACE_TOKEN. No other
// thread may be reading the environment.
StatusOr<rpc::Credentials> TakeCredentials(const ServerFlags& flags);

}  // namespace headrace::cli
