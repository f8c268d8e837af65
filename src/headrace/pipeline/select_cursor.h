// The stages of a lane that keep some of their input's samples, by number.
#pragma once

#include "headrace/pipeline/cursor.h"

namespace headrace {

// Every `step`th sample, from `first` on.
CursorFactory SelectEvery(CursorFactory input, uint64_t first, uint64_t step);
// The lane's share, when all `lanes` have the same input. The shares rotate from pass to pass.
CursorFactory SelectInTurn(CursorFactory input, uint32_t lanes);
// The samples whose numbers are the context's pieces, which must increase.
CursorFactory SelectPieces(CursorFactory input);

}  // namespace headrace
