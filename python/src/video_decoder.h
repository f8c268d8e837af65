#pragma once

#include "headrace/media/video_decoder.h"
#include "interop.h"

namespace headrace::python {

// The decoder of a decode_video stage. Needs the GIL; the result takes it for itself.
std::shared_ptr<const VideoDecoder> MakeVideoDecoder(nb::handle stage);

}  // namespace headrace::python
