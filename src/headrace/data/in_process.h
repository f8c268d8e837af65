#pragma once

#include <memory>

#include "headrace/data/reader/network.h"

namespace headrace::data {

// A dispatcher and one native worker with `threads` threads, which live as long as the result and
// open no socket.
std::unique_ptr<Network> InProcessNetwork(int threads);

}  // namespace headrace::data
