// The servers' defaults, which their options and the command's flags share.
#pragma once

#include <cstddef>

#include "headrace/base/clock.h"

namespace headrace::data {

inline constexpr Duration kDefaultWorkerTimeout = std::chrono::seconds(10);
inline constexpr Duration kDefaultJobTimeout = std::chrono::minutes(5);
inline constexpr Duration kDefaultDrainTimeout = std::chrono::seconds(10);
inline constexpr size_t kDefaultWorkerMemoryBytes = size_t{1} << 30;
inline constexpr size_t kDefaultWorkerCacheBytes = size_t{1} << 30;

}  // namespace headrace::data
