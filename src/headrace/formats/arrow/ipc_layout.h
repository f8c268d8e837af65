// Finds the messages of an Arrow IPC file or stream, from their headers alone. Decoding is
// pyarrow's.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "headrace/io/file.h"

namespace headrace::arrow {

struct IpcMessage {
  // A delta adds to the dictionary with its id, and any other dictionary replaces it.
  enum class Kind : int64_t { kRows = 0, kDictionary = 1, kDelta = 2 };

  uint64_t offset = 0;
  uint64_t size = 0;  // From its marker to the end of its body. It lies within the file.
  Kind kind = Kind::kRows;
  int64_t number = 0;  // How many rows it has, or the dictionary's id.
};

// `schema`, followed by the messages, is a valid stream if the file is valid.
struct IpcLayout {
  std::string schema;
  std::vector<IpcMessage> messages;
};

// An error does not name the file.
StatusOr<IpcLayout> ReadIpcLayout(File& file);

}  // namespace headrace::arrow
