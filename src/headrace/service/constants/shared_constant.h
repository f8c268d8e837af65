// A large constant of a job, of which a host has one copy.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "headrace/base/clock.h"
#include "headrace/service/transport/local_socket.h"
#include "headrace/tensor/element.h"

namespace headrace::service {

// Holds the constant's block (layout.h) in an anonymous file, so that SIGKILL leaves nothing
// behind. Each process that has the file offers it on a local socket to the same user's other
// processes. The first one names its socket after the digest, which is how the others find it.
// Thread-safe, but only one thread may call Append.
class SharedConstant {
 public:
  using Ptr = std::shared_ptr<SharedConstant>;

  // Smaller constants travel with their job.
  static constexpr size_t kBytesMin = 256 << 10;

  // Copies `value`, unless the host has it already. May wait for a process that is copying it.
  static StatusOr<Ptr> From(const Element& value);
  // Reads the complete constant that some process on this host offers under this name().
  static StatusOr<Element> ReadNamed(const std::string& name);

  SharedConstant(const SharedConstant&) = delete;

  const std::string& digest() const { return digest_; }
  const std::string& name() const { return listener_->name(); }
  uint64_t size() const { return size_; }
  uint64_t filled() const { return filled_; }
  bool is_whole() const { return filled_ == size_; }

  Status Append(std::string_view bytes);
  // These two require is_whole().
  const Buffer& bytes() const { return bytes_; }
  StatusOr<Element> Value();

 private:
  friend class ConstantSearch;

  SharedConstant(std::string digest, uint64_t size) : digest_(std::move(digest)), size_(size) {}

  const std::string digest_;
  const uint64_t size_;
  FileDescriptor file_;
  Buffer bytes_;
  std::atomic<uint64_t> filled_ = 0;
  std::mutex mutex_;
  std::optional<Element> value_;           // Guarded by mutex_.
  std::optional<LocalListener> listener_;  // Uses the members above.
};

// Looks for a constant on this host.
class ConstantSearch {
 public:
  ConstantSearch(std::string digest, uint64_t size) : digest_(std::move(digest)), size_(size) {}

  // Returns a complete constant, or an empty one for the caller to fill. Returns null while another
  // process or thread is filling it and making progress.
  StatusOr<SharedConstant::Ptr> Poll(TimePoint now);

 private:
  bool IsWorthWaiting(uint64_t filled, TimePoint now);
  StatusOr<SharedConstant::Ptr> Make(FileDescriptor file, StatusOr<FileDescriptor> socket) const;

  std::string digest_;
  uint64_t size_;
  std::optional<uint64_t> filled_;  // How far the other filler is, and when that last grew.
  TimePoint grew_at_;
};

}  // namespace headrace::service
