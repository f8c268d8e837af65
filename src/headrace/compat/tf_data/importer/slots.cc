#include "headrace/compat/tf_data/importer/slots.h"

#include <algorithm>

namespace headrace::compat::importer {
namespace {

using ops::Type;
using Use = Slot::Use;

constexpr CalleeSlot kCallees[] = {
    {'f', "f", "Targuments", false},
    {'F', "f", "Targuments", true},
    {'C', "f", "Tin", true},
    {'p', "predicate", "Targuments", false},
    {'k', "key_func", "Tkey_func_other_arguments", false},
    {'R', "reduce_func", "Treduce_func_other_arguments", true},
    {'w', "window_size_func", "Twindow_size_func_other_arguments", false},
};

void AddSlots(char letter, ops::AttrReader& attrs, Layout& layout) {
  const auto add = [&](const Slot& slot) {
    const bool is_many = letter == 'D' || letter == 'V';
    const int64_t count = is_many ? std::clamp<int64_t>(attrs.Int("N"), 1, ops::kSlotsMax) : 1;
    layout.slots.insert(layout.slots.end(), count, slot);
  };
  switch (letter) {
    case 'd':
    case 'D':
      return add({Use::kDataset});
    case '_':
      return add({Use::kNone});
    case 'i':
      return add({Use::kArgument, Type::kInt64, 0});
    case 'b':
      return add({Use::kArgument, Type::kBool, 0});
    case 's':
      return add({Use::kArgument, Type::kString, 0});
    case 'S':
      return add({Use::kArgument, Type::kString});
    case 'v':
    case 'V':
      return add({Use::kArgument, Type::kInt64, 1});
    case 'T':
      for (const Type type : attrs.Types("Toutput_types")) add({Use::kArgument, type});
      return;
    default:
      const CalleeSlot& callee = *std::ranges::find(kCallees, letter, &CalleeSlot::letter);
      for (const Type type : attrs.Types(callee.types_attr)) {
        add({.use = Use::kCapture, .type = type, .callee = layout.callees.size()});
      }
      attrs.Function(callee.attr);
      layout.callees.push_back(callee);
  }
}

}  // namespace

StatusOr<Layout> LayoutOf(const Kind& kind, const graph::Node& node) {
  ops::AttrReader attrs(node.attrs);
  Layout layout;
  for (const char letter : kind.slots) AddSlots(letter, attrs, layout);
  if (layout.slots.size() != node.inputs.size()) {
    attrs.Refuse(
        InvalidArgument("it takes ", layout.slots.size(), " inputs, but has ", node.inputs.size()));
  }
  HR_RETURN_IF_ERROR(graph::AtNode(node, attrs.status()));
  return layout;
}

}  // namespace headrace::compat::importer
