// Lets a sample's masks, boxes and labels follow its image.
#pragma once

#include <utility>
#include <vector>

#include "headrace/media/image_program.h"
#include "headrace/proto/annotations.pb.h"
#include "headrace/stages/field_op.h"
#include "headrace/stages/image/image_array.h"

namespace headrace {

// The new values of those fields, for FieldResult::others. `annotations` have passed
// CheckAnnotations. A DataError that names the field if one is missing or does not fit the image.
StatusOr<std::vector<std::pair<Key, Element>>> MoveAnnotations(const v1::Annotations& annotations,
                                                               const ImageLayout& image,
                                                               const ImageReport& report,
                                                               const FieldCall& call);

}  // namespace headrace
