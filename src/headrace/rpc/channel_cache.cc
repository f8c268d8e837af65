#include "headrace/rpc/channel_cache.h"

namespace headrace::rpc {

std::vector<TaskName> ChannelCache::List(const DeviceName& filter) const {
  std::vector<TaskName> tasks = spec_.Tasks();
  std::erase_if(tasks, [&](const TaskName& task) {
    return !filter.AgreesWith({.job = task.job, .task = task.index});
  });
  return tasks;
}

StatusOr<Address> ChannelCache::Translate(std::string_view name) const {
  HR_ASSIGN_OR_RETURN(const TaskName task, TaskName::Parse(name));
  return spec_.AddressOf(task);
}

StatusOr<std::shared_ptr<Channel>> ChannelCache::Find(std::string_view name) {
  HR_ASSIGN_OR_RETURN(const Address address, Translate(name));
  if (address.port == 0) {
    return InvalidArgument(Piece(name), " is at ", address.ToString(),
                           ", and port 0 cannot be dialled");
  }
  std::lock_guard lock(mutex_);
  std::shared_ptr<Channel>& channel = channels_[address.ToString()];
  if (!channel) channel = open_(address);
  return channel;
}

}  // namespace headrace::rpc
