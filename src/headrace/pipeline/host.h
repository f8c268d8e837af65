// What pipelines need from the language that users write their stages in. Filled in from above.
//
// All of it is used and destroyed on one thread of the process. Each `key` seeds the host's global
// random generators for that call.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "headrace/io/file.h"
#include "headrace/tensor/element.h"

namespace headrace {

// The status payload in which a host's exception travels to the trainer.
inline constexpr char kHostErrorPayload[] = "headrace/host-error";

class Generator {
 public:
  virtual ~Generator() = default;
  // Empty at the end.
  virtual StatusOr<std::optional<Element>> Next(uint64_t key) = 0;
};

class Function {
 public:
  virtual ~Function() = default;
  virtual StatusOr<Element> Map(const Element& value, uint64_t key) const = 0;
  virtual StatusOr<bool> Test(const Element& value, uint64_t key) const = 0;
  virtual StatusOr<std::unique_ptr<Generator>> Expand(const Element& value, uint64_t key) const = 0;
  // For error messages: the stage, such as "map(augment)".
  virtual std::string Name() const = 0;
  // For error messages: what a source's function reads for this index or split, or "".
  virtual std::string DescribeInput(uint64_t index) const = 0;
  // Null unless this function is a source's access to URLs. Any thread may use the result.
  virtual std::shared_ptr<const UrlReader> Urls() const { return nullptr; }
};

using Functions = std::vector<std::shared_ptr<const Function>>;

class Host {
 public:
  virtual ~Host() = default;
  // `code` is the job's constants from Pipeline.host_code on.
  virtual StatusOr<Functions> Load(std::span<const Element> code) = 0;
};

}  // namespace headrace
