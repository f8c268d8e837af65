// What an Annotations message may say, and which stages can share one.
#pragma once

#include <optional>

#include "headrace/base/status.h"
#include "headrace/proto/image.pb.h"

namespace headrace {

// Checks the arguments masks=, boxes= and labels= of a stage, with their settings and places.
Status CheckAnnotations(const v1::ImageStage& stage);

// Makes `fused`, which has the annotations of some stages, those of these and `next` run as one.
// Returns false, and changes nothing, if that could give another result than running them in turn.
// `only_decodes`: whether those stages do nothing else.
bool FuseAnnotations(std::optional<v1::Annotations>& fused, const v1::ImageStage& next,
                     bool only_decodes);

}  // namespace headrace
