#include "headrace/compat/tf_data/importer/runtime.h"

#include <algorithm>

#include "headrace/io/utf8.h"
#include "headrace/ops/variables.h"

namespace headrace::compat::importer {
namespace {

constexpr size_t kTensorBytesMax = size_t{2} << 30;
constexpr uint64_t kCacheBytesMax = uint64_t{1} << 30;
constexpr size_t kPathsMax = 1 << 14;
constexpr size_t kNameBytesMax = 1024;  // A longer string is data, and errors do not show it.
constexpr uint64_t kWorkBeforeYielding = 1 << 14;

}  // namespace

Runtime::Runtime(DataRoot files)
    : variables_(std::make_shared<ops::Variables>("localhost")),
      device_{.name = "/job:localhost/replica:0/task:0/device:CPU:0",
              .allocator = &pool_,
              .files = std::move(files),
              .tensor_bytes_max = kTensorBytesMax} {}

std::shared_ptr<graph::DeviceContext> Runtime::NewDeviceContext() const {
  return std::make_shared<graph::DeviceContext>(device_, variables_);
}

uint64_t Runtime::RegisterFile(const std::string& path) {
  const uint64_t split = std::hash<std::string>()(path) | 1;
  std::lock_guard lock(mutex_);
  if (paths_.size() == kPathsMax) paths_.clear();
  paths_.try_emplace(split, path);
  return split;
}

uint64_t Runtime::RegisterNames(const Tensor& names) {
  const auto address = [](const Tensor& each) { return each.strings().data(); };
  std::lock_guard lock(mutex_);
  const size_t index = std::ranges::find(names_, address(names), address) - names_.begin();
  if (index == names_.size()) names_.push_back(names);
  return index + 1;
}

std::string Runtime::DescribeOrigin(const Origin& origin) const {
  std::lock_guard lock(mutex_);
  if (origin.split == 0) {
    std::string text = absl::StrCat("element ", origin.index, " of its source");
    if (origin.input == 0) return text;
    const std::string& name = names_[origin.input - 1].strings()[origin.index];
    return name.size() <= kNameBytesMax ? absl::StrCat(text, ", ", MendUtf8(Quoted(name))) : text;
  }
  const auto found = paths_.find(origin.split);
  return absl::StrCat("record ", origin.index + 1, " of ",
                      found == paths_.end() ? "a file" : found->second);
}

bool Runtime::ReserveCacheBytes(uint64_t bytes) {
  if (cached_bytes_.fetch_add(bytes) + bytes <= kCacheBytesMax) return true;
  ReleaseCacheBytes(bytes);
  return false;
}

Status Part::Poll(const Context& context, uint64_t samples) {
  work_done += samples + 1;
  if (work_done > kWorkBeforeYielding && context.yield) context.yield();
  return context.Check();
}

}  // namespace headrace::compat::importer
