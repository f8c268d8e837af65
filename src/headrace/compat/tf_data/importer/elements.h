// Each element of an imported dataset is a tuple of tensors.
#pragma once

#include <span>
#include <vector>

#include "headrace/ops/value.h"
#include "headrace/tensor/element.h"

namespace headrace::compat::importer {

inline const std::vector<Element>& Components(const Element& element) {
  return element.As<Nest>()->items;
}
// Its components, for a function.
std::vector<ops::Value> ArgumentsOf(const Element& element);
Element TupleOf(std::span<const Tensor> tensors);
Tensor ScalarOf(int64_t number);

}  // namespace headrace::compat::importer
