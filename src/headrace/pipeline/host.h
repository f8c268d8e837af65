// What pipelines need from the language that users write their stages in. Filled in from above.
//
// All of it is used and destroyed on one thread of the process. Each `key` seeds the host's global
// random generators for that call.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/io/file.h"
#include "headrace/tensor/element.h"

namespace headrace {

class DiskCache;
class VideoDecoder;

// The status payload in which a host's exception travels to the trainer.
inline constexpr char kHostErrorPayload[] = "headrace/host-error";

class Generator {
 public:
  virtual ~Generator() = default;
  // Empty at the end.
  virtual StatusOr<std::optional<Element>> Next(uint64_t key) = 0;
};

class Column;

// Some rows of a table, which a library of the host has decoded.
struct DecodedBlock {
  std::shared_ptr<const Column> values;
  uint64_t rows = 0;
  size_t heap_bytes = 0;      // Of the values that it does not read from a mapped file.
  size_t overhead_bytes = 0;  // Of all else that it holds.
};

// Decodes a source's blocks of columns. Any thread may use it, and its results. A source uses one
// of the two methods.
class BlockReader {
 public:
  // Arrow's messages for one record batch, without the file's schema.
  struct Messages {
    size_t file = 0;
    size_t batch = 0;  // Among those of all files.
    std::vector<Buffer> bytes;
    bool are_mapped = false;
    std::optional<size_t> heap_bytes_max;  // A block that needs more is kept on disk,
    std::string folder;                    // here.
  };
  // Gives the next block, or none at the end. For one thread at a time.
  using Blocks = std::function<StatusOr<std::optional<DecodedBlock>>()>;

  virtual ~BlockReader() = default;
  virtual StatusOr<DecodedBlock> Decode(const Messages& messages) const = 0;
  virtual StatusOr<Blocks> Open(uint64_t split) const = 0;
};

// Turns text into token ids. Any thread may use it.
class Tokenizer {
 public:
  // Gets a text's number and its ids, which last only for the call.
  using Sink = std::function<void(size_t text, std::span<const int64_t> ids)>;

  virtual ~Tokenizer() = default;
  // A DataError if a text is not UTF-8, or the tokenizer refuses it. That does not tell which.
  virtual Status Encode(std::span<const std::string_view> texts, const Sink& sink) const = 0;
};

class Function {
 public:
  // The file that a source's function reads for one split.
  struct SplitFile {
    std::string path;                      // Empty if none is known.
    std::optional<uint64_t> first_record;  // Set if the split is consecutive records of the file.
  };

  virtual ~Function() = default;
  virtual StatusOr<Element> Map(const Element& value, uint64_t key) const = 0;
  virtual StatusOr<bool> Test(const Element& value, uint64_t key) const = 0;
  virtual StatusOr<std::unique_ptr<Generator>> Expand(const Element& value, uint64_t key) const = 0;
  // For error messages: the stage, such as "map(augment)".
  virtual std::string Name() const = 0;
  // For error messages: what a source's function reads for this index or split, or "".
  virtual std::string DescribeInput(uint64_t index) const = 0;
  virtual StatusOr<SplitFile> FileOf(uint64_t /*split*/) const { return SplitFile(); }
  // Null unless this function is a source's access to URLs. Any thread may use the result.
  virtual std::shared_ptr<const UrlReader> Urls() const { return nullptr; }
  // Null unless this function decodes a source's blocks of columns.
  virtual std::shared_ptr<const BlockReader> Blocks() const { return nullptr; }
  // Fails unless this function is that of a tokenize stage.
  virtual StatusOr<std::shared_ptr<const Tokenizer>> LoadTokenizer() const {
    return InvalidArgument(Name(), " is not a tokenizer");
  }
  // Fails unless this function is that of a decode_video stage. See media/video_decoder.h.
  virtual StatusOr<std::shared_ptr<const VideoDecoder>> LoadVideoDecoder() const {
    return InvalidArgument(Name(), " is not a video decoder");
  }
  // Makes a source's function, and its Urls(), read URLs through `cache` from now on.
  virtual void UseCache(const std::shared_ptr<DiskCache>& /*cache*/) const {}
};

using Functions = std::vector<std::shared_ptr<const Function>>;

class Host {
 public:
  virtual ~Host() = default;
  // `code` is the job's constants from Pipeline.host_code on.
  virtual StatusOr<Functions> Load(std::span<const Element> code) = 0;
};

}  // namespace headrace
