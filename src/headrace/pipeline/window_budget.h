#pragma once

#include "headrace/pipeline/plan.h"

namespace headrace {

// Gives each window of a job an equal part of its budget, counting all lanes and inputs. The budget
// is 1 GiB, or 16 times a window's own `window_bytes` if that is more. Windows decide the order of
// samples, so nothing but the plan has a say.
//
// A window is the message of a shuffle, or a Stage.Shuffle within that of another stage. This sets
// their `budget_bytes`, which is zero under plan version 1.
void DivideWindowBudget(Plan& plan);

}  // namespace headrace
