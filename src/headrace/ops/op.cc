#include "headrace/ops/op.h"

#include <unordered_map>

#include "absl/strings/str_split.h"
#include "headrace/ops/families.h"
#include "headrace/ops/variables.h"

namespace headrace::ops {
namespace {

Arg ParseArg(absl::string_view text) {
  std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar(": *"), absl::SkipEmpty());
  Arg arg{.name = words.front()};
  if (words.size() == 3) {
    arg.is_list = words[1] == "list";
    arg.is_ref = words[1] == "ref";
    if (!arg.is_list && !arg.is_ref) arg.count_attr = words[1];
  }
  const std::vector<std::string> type = absl::StrSplit(words.back(), '=');
  arg.type = TypeNamed(type.back());
  if (type.size() == 2 || !arg.type) arg.type_attr = type.front();
  return arg;
}

// Those in the next pair of brackets.
std::vector<Arg> TakeArgs(absl::string_view& text) {
  const size_t open = text.find('(') + 1;
  const size_t close = text.find(')');
  std::vector<Arg> args;
  for (const auto each : absl::StrSplit(text.substr(open, close - open), ',', absl::SkipEmpty())) {
    args.push_back(ParseArg(each));
  }
  text.remove_prefix(close + 1);
  return args;
}

Op ParseSpec(const OpSpec& spec, const char* family) {
  absl::string_view text = spec.signature;
  Op op{.name = std::string(text.substr(0, text.find('('))), .family = family, .spec = spec};
  op.inputs = TakeArgs(text);
  op.outputs = TakeArgs(text);
  // A default is written once, and holds wherever the attr is used.
  std::unordered_map<std::string, std::optional<Type>> defaults;
  for (int pass = 0; pass < 2; ++pass) {
    for (std::vector<Arg>* args : {&op.inputs, &op.outputs}) {
      for (Arg& arg : *args) {
        if (arg.type_attr.empty()) continue;
        arg.type ? defaults[arg.type_attr] = arg.type : arg.type = defaults[arg.type_attr];
      }
    }
  }
  return op;
}

struct Registry {
  Registry() {
    for (const Family& family : Families()) {
      for (const OpSpec& spec : family.ops) ops.push_back(ParseSpec(spec, family.name));
    }
    for (const Op& op : ops) by_name[op.name] = &op;
  }

  std::vector<Op> ops;
  std::unordered_map<std::string_view, const Op*> by_name;
};

const Registry& TheRegistry() {
  static const auto* const registry =
      new Registry;  // Threads may still look while the process exits.
  return *registry;
}

}  // namespace

StatusOr<std::vector<Slot>> SlotsOf(const std::vector<Arg>& args, const Attrs& attrs) {
  AttrReader reader(attrs);
  std::vector<Slot> slots;
  for (const Arg& arg : args) {
    if (arg.is_list) {
      for (const Type type : reader.Types(arg.type_attr)) slots.push_back({type, false, &arg});
      continue;
    }
    const int64_t count = arg.count_attr.empty() ? 1 : reader.Int(arg.count_attr);
    if (count < 0 || count > kSlotsMax) {
      return InvalidArgument("the attr '", arg.count_attr, "' must be from 0 to ", kSlotsMax,
                             ", not ", count);
    }
    const Type type = arg.type_attr.empty() ? *arg.type : reader.TypeAt(arg.type_attr, arg.type);
    slots.insert(slots.end(), count, {type, arg.is_ref, &arg});
  }
  HR_RETURN_IF_ERROR(reader.status());
  return slots;
}

Status CheckAttrs(const Op& op, const std::string& node_name, AttrReader attrs) {
  Variables variables("");
  const Device device{.variables = &variables};
  Setup setup{attrs, node_name, device};
  op.spec.make(setup);
  return attrs.status();
}

const Op* FindOp(std::string_view name) {
  const auto found = TheRegistry().by_name.find(name);
  return found == TheRegistry().by_name.end() ? nullptr : found->second;
}

std::span<const Op> AllOps() { return TheRegistry().ops; }

}  // namespace headrace::ops
