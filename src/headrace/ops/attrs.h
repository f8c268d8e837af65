// A node's settings.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/ops/value.h"

namespace headrace::ops {

// A size of -1 is unknown. None means that the rank is unknown too.
using PartialShape = std::optional<Shape>;

bool Fits(const Shape& shape, const PartialShape& pattern);
// For example "[?, 3]".
std::string Describe(const PartialShape& shape);

// One item or a list, in the vector that its kind uses.
struct Attr {
  enum class Kind { kNone, kInt, kBool, kType, kFloat, kString, kFunction, kShape, kTensor };

  static Attr Int(int64_t value);
  static Attr Bool(bool value);
  static Attr Of(Type value);
  static Attr Float(float value);
  static Attr String(std::string value);
  static Attr Of(PartialShape value);
  static Attr Of(Tensor value);

  Kind kind = Kind::kNone;  // Also that of an empty list.
  bool is_list = false;
  std::vector<int64_t> ints;  // With bools and types.
  std::vector<float> floats;
  std::vector<std::string> strings;  // With functions' names.
  std::vector<PartialShape> shapes;
  std::vector<Tensor> tensors;
  Status unreadable;  // Why it cannot be used. That matters only if its node runs.
};

using Attrs = std::map<std::string, Attr, std::less<>>;

// Reads attrs, and keeps the first error: an attr is missing and has no default, or is of another
// kind. A read that fails gives zero or an empty value. Graphs leave out attrs that have their
// default, so every default must be given here.
class AttrReader {
 public:
  // Adds the name of each attr that it is asked for to `asked`, unless that is null.
  explicit AttrReader(const Attrs& attrs, std::set<std::string>* asked = nullptr)
      : attrs_(attrs), asked_(asked) {}

  bool Has(std::string_view name) const;

  int64_t Int(std::string_view name, std::optional<int64_t> fallback = {});
  bool Bool(std::string_view name, std::optional<bool> fallback = {});
  Type TypeAt(std::string_view name, std::optional<Type> fallback = {});
  float Float(std::string_view name, std::optional<float> fallback = {});
  std::string String(std::string_view name, std::optional<std::string_view> fallback = {});
  std::string Function(std::string_view name);
  // The rank is unknown if it is missing.
  PartialShape ShapeAt(std::string_view name);
  std::optional<Tensor> TensorAt(std::string_view name);

  // A list that is missing is empty.
  std::vector<int64_t> Ints(std::string_view name);
  std::vector<Type> Types(std::string_view name);
  std::vector<float> Floats(std::string_view name);
  std::vector<std::string> Strings(std::string_view name);
  std::vector<PartialShape> Shapes(std::string_view name);

  // Records an error that the caller has found.
  void Refuse(const Status& error) { status_.Update(error); }
  // Unless `is_met`, records that the attr is only supported with the `values` described.
  void Require(bool is_met, const char* name, const char* values);
  const Status& status() const { return status_; }

 private:
  const Attr* Find(std::string_view name, Attr::Kind kind, bool is_list, bool is_needed);

  const Attrs& attrs_;
  std::set<std::string>* asked_;
  Status status_;
};

}  // namespace headrace::ops
