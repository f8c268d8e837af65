#pragma once

#include <map>
#include <string>

#include "headrace/service/constants/shared_constant.h"

namespace headrace::service {

// Keeps large constants after their jobs, so that the next epoch or loader need not send them.
// Used on the loop.
class ConstantCache {
 public:
  // `bytes_max` is for those that no job has used for some seconds. With zero it keeps nothing.
  explicit ConstantCache(size_t bytes_max) : bytes_max_(bytes_max) {}

  void Add(const SharedConstant::Ptr& constant, TimePoint now);
  void OnTick(TimePoint now);

 private:
  struct Entry {
    SharedConstant::Ptr constant;
    TimePoint used_at;
  };

  size_t bytes_max_;
  std::map<std::string, Entry> entries_;
};

}  // namespace headrace::service
