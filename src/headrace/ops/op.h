// What is known of an op, and the registry of all.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/ops/kernel.h"

namespace headrace::ops {

// How a family declares an op. A signature is like "ConcatV2(values: N * T, axis: Tidx=int32) ->
// (output: T)", with TensorFlow's names: function bodies refer to outputs by name. After a colon:
//   int32, string, resource ...   that type
//   T, or T=int32                 the type in that attr, or its default
//   N * T, or N * int32           as many as the attr N says
//   list T                        one for each type in that attr
//   ref T                         an old-style variable; the value is an ops::Reference
struct OpSpec {
  const char* signature;
  Kernel (*make)(Setup&) = nullptr;  // Null: the executor or the master deals with it.
  // Its kernel keeps something between runs, so all of a session's graphs share one for a node.
  bool keeps_state = false;
};

// The ops of one family, which is one file.
using OpTable = std::initializer_list<OpSpec>;

struct Arg {
  std::string name;
  std::optional<Type> type;  // If there is a `type_attr`, its default.
  std::string type_attr;
  std::string count_attr;
  bool is_list = false;
  bool is_ref = false;
};

// One input or output of a node.
struct Slot {
  Type type = Type::kFloat32;
  bool is_ref = false;
  const Arg* arg = nullptr;
};

struct Op {
  std::string name;
  std::string family;
  std::vector<Arg> inputs;
  std::vector<Arg> outputs;
  OpSpec spec;
};

inline constexpr int64_t kSlotsMax = 1 << 16;  // Of a node's inputs, and of its outputs.

// The slots that `args` stand for in a node with these attrs.
StatusOr<std::vector<Slot>> SlotsOf(const std::vector<Arg>& args, const Attrs& attrs);

// Checks a node's attrs by making its kernel, for no real device. The op must have a kernel.
Status CheckAttrs(const Op& op, const std::string& node_name, AttrReader attrs);

// Null if it is not supported.
const Op* FindOp(std::string_view name);
// By family.
std::span<const Op> AllOps();

}  // namespace headrace::ops
