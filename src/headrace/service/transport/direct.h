#pragma once

#include "headrace/rpc/stream.h"

namespace headrace::service {

// Streams to a server in this process. Frames are handed over as they are.
rpc::Dial DialDirect(rpc::Accept accept);

}  // namespace headrace::service
