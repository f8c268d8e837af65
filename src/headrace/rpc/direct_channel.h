#pragma once

#include <memory>

#include "headrace/rpc/unary.h"

namespace headrace::rpc {

// Calls a service in this process, on the caller's thread. A call that is cancelled ends only when
// the service has finished it.
ChannelPtr DirectChannel(std::shared_ptr<UnaryService> service);

}  // namespace headrace::rpc
