// A large constant of a job, of which a host has one copy.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "headrace/base/clock.h"
#include "headrace/rpc/private_socket.h"
#include "headrace/tensor/element.h"

namespace headrace::service {

// The constant's layout (layout.h) in an anonymous file, so that SIGKILL leaves nothing. Each
// process that holds it offers the file to others of the same user on a local socket. The first
// gets the socket's name that follows from the digest, and that is how the others find it.
// Thread-safe, but one thread fills it.
class SharedConstant {
 public:
  using Ptr = std::shared_ptr<SharedConstant>;

  // Smaller constants travel with their job.
  static constexpr size_t kBytesMin = 256 << 10;

  // Copies `value`, unless the host has it. May wait for a process that is copying it.
  static StatusOr<Ptr> From(const Element& value);
  // The value of the whole one whose name() that is, in any process.
  static StatusOr<Element> ReadNamed(const std::string& name);

  SharedConstant(const SharedConstant&) = delete;
  ~SharedConstant();

  const std::string& digest() const { return digest_; }
  const std::string& name() const { return name_; }
  uint64_t size() const { return size_; }
  uint64_t filled() const { return filled_; }
  bool is_whole() const { return filled_ == size_; }

  Status Append(std::string_view bytes);
  // These two need it whole.
  const Buffer& bytes() const { return bytes_; }
  StatusOr<Element> Value();

 private:
  friend class ConstantSearch;

  SharedConstant(std::string digest, uint64_t size) : digest_(std::move(digest)), size_(size) {}

  void Offer(FileDescriptor socket);

  const std::string digest_;
  const uint64_t size_;
  const pid_t process_ = ::getpid();
  std::string name_;
  FileDescriptor file_;
  Buffer bytes_;
  std::atomic<uint64_t> filled_ = 0;
  std::mutex mutex_;
  std::optional<Element> value_;  // Guarded by mutex_.
  rpc::PrivateSocket socket_;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<std::thread> thread_;
};

// Looks for a constant on this host.
class ConstantSearch {
 public:
  ConstantSearch(std::string digest, uint64_t size) : digest_(std::move(digest)), size_(size) {}

  // A whole one, or an empty one for the caller to fill. Null while someone else is filling one,
  // and gets on with that.
  StatusOr<SharedConstant::Ptr> Poll(TimePoint now);

 private:
  bool IsWorthWaiting(uint64_t filled, TimePoint now);
  StatusOr<SharedConstant::Ptr> Make(FileDescriptor file, StatusOr<FileDescriptor> socket) const;

  std::string digest_;
  uint64_t size_;
  std::optional<uint64_t> filled_;  // By the other, and when that last grew.
  TimePoint grew_at_;
};

}  // namespace headrace::service
