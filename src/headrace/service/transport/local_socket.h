// Unix sockets in the abstract namespace, which leave no file behind.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "headrace/base/file_descriptor.h"
#include "headrace/base/status.h"

namespace headrace::service {

// Equal for processes that share the abstract namespace: those in one boot and network namespace.
std::string LocalHostId();

StatusOr<FileDescriptor> ListenLocal(const std::string& name);
// Fails at once if the listener is absent or has a full backlog.
StatusOr<FileDescriptor> ConnectLocal(const std::string& name);

// One sendmsg of `bytes` and up to two descriptors. Returns what sendmsg does.
ssize_t SendOnce(int socket, std::string_view bytes, std::span<const int> files, bool wait);
// Sends all the buffers, and `file` if it is valid. With `wait` false, it fails rather than block.
bool SendAll(const FileDescriptor& socket, std::initializer_list<std::string_view> buffers,
             const FileDescriptor& file = FileDescriptor(), bool wait = true);
// Fills `data`. A descriptor that came with these bytes goes to `file`.
bool ReceiveAll(const FileDescriptor& socket, void* data, size_t size, FileDescriptor& file);

}  // namespace headrace::service
