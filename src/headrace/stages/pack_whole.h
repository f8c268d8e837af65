// pack(split=False).
#pragma once

#include "headrace/stages/packer.h"

namespace headrace {

// Of the settings that only this mode has.
Status CheckWholePack(const v1::Stage::Pack& pack);
Effect WholePackEffect(const v1::Stage::Pack& pack);
CursorFactory PackWhole(CursorFactory input, Packing packing, const StageSetup& setup);

}  // namespace headrace
