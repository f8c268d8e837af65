#include "headrace/compat/tf_data/importer/elements.h"

namespace headrace::compat::importer {

std::vector<ops::Value> ArgumentsOf(const Element& element) {
  std::vector<ops::Value> args;
  args.reserve(Components(element).size());
  for (const Element& component : Components(element)) args.emplace_back(*component.As<Tensor>());
  return args;
}

Tensor ScalarOf(int64_t number) {
  return {
      DType::kInt64, {}, Buffer::CopyOf({reinterpret_cast<const char*>(&number), sizeof number})};
}

Element TupleOf(std::span<const Tensor> tensors) {
  Nest tuple{.kind = Nest::Kind::kTuple};
  tuple.items.reserve(tensors.size());
  for (const Tensor& tensor : tensors) tuple.items.emplace_back(tensor);
  return Element(std::move(tuple));
}

}  // namespace headrace::compat::importer
