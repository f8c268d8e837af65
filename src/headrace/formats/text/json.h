// From JSON text to elements, for every source of JSON records.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "headrace/proto/formats.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

struct JsonRule;

struct ParsedJson {
  StatusOr<Element> value;
  bool malformed = false;  // The text is not JSON at all, as opposed to JSON that is refused.
};

// Gives values as Python's json module reads them, NaN and Infinity included, and then as the
// options ask. An integer that needs all of 64 bits is a uint64 scalar, and a larger one an error.
// Nests are packed if there are many values.
class JsonParser {
 public:
  // Learn should get the records that end within this many bytes of a file's start.
  static constexpr size_t kLearnedBytes = 32 << 10;

  // Borrows `options`, whose line ends do not count. An InvalidArgument, which starts with the name
  // of the Python argument, if they are wrong.
  static StatusOr<JsonParser> Make(const v1::Format::JsonLines& options, int depth_max);

  // JSON writers print 1.0 as 1. If a key has a float in these records, and all are objects,
  // Parse makes floats of its integers; and likewise for uint64. Every reader of a file must give
  // it the same records, without spaces before them.
  void Learn(std::span<const std::string_view> records);

  // Thread-safe.
  ParsedJson Parse(std::string_view record) const;

 private:
  JsonParser(const v1::Format::JsonLines& options, int depth_max);

  const v1::Format::JsonLines* options_;
  int depth_max_;
  std::shared_ptr<JsonRule> rule_;
};

}  // namespace headrace
