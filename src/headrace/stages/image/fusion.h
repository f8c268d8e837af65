// What the image stages share. Consecutive stages that decode, crop, resize, flip or normalise one
// field run as one ImageProgram, so that no pixel is computed and then dropped.
#pragma once

#include "headrace/media/image_program.h"
#include "headrace/stages/field_op.h"

namespace headrace {

// Adds a stage's operation to a program.
using AppendToProgram = void (*)(const v1::ImageStage&, ImageProgram&);

// Registers a stage that is an operation of an ImageProgram. Returns true.
bool RegisterFusedImageStage(v1::ImageStage::OpCase op_case, const char* name, CheckStage check,
                             AppendToProgram append, const char* name_in_states = nullptr);

// Checks the `size` argument of a stage.
Status CheckImageSize(int64_t height, int64_t width);

// The pixels of a decoded image. A DataError if `value` is anything else.
StatusOr<ImageInput> PixelsOf(const Element& value);

}  // namespace headrace
