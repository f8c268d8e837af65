// Has each stage of a program timed. See stage_times.h.
#pragma once

#include <string>
#include <vector>

#include "headrace/pipeline/source.h"
#include "headrace/pipeline/stage_times.h"

namespace headrace {

// Gives each stage a number, and a name that no other has.
class StageTimer {
 public:
  // Each returns `stage`, timed. With an empty name, its time goes to the stage that reads it.
  IndexedPtr Add(const std::string& name, IndexedPtr stage);
  CursorFactory Add(const std::string& name, CursorFactory stage);
  // All names, and last that of making the results ready to be sent.
  std::vector<std::string> Finish() &&;

 private:
  StageNumber Number(const std::string& name);

  std::vector<std::string> names_;
};

}  // namespace headrace
