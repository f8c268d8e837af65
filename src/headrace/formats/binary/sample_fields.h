// The fields of a WebDataset sample, as `fields=` and `fill=` ask for them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

inline constexpr const char* kKeyField = "__key__";

class SampleFields {
 public:
  struct Field {
    std::string name;  // Such as "cls" or "jpg;png".
    size_t rank = 0;   // Of the extension among the name's. The lowest that a sample has is kept.
  };

  // An InvalidArgument if the options contradict each other.
  static StatusOr<SampleFields> From(const v1::Format::WebDataset& options);

  // Where a member goes. None if it is left out.
  std::optional<Field> Find(const std::string& extension) const;
  // Adds what `fill=` has for the fields that `sample` lacks. Returns one that it still lacks.
  std::optional<std::string> Complete(Nest& sample) const;

 private:
  std::vector<std::string> names_;  // None: every extension is a field.
  std::map<std::string, Field> by_extension_;
  std::map<std::string, Element> fills_;
};

}  // namespace headrace
