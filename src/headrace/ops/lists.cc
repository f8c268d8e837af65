// Lists, in which loops gather values and keep them for their gradients.
#include <algorithm>

#include "headrace/ops/containers.h"
#include "headrace/ops/families.h"
#include "headrace/ops/tensors.h"
#include "headrace/ops/wrappers.h"

namespace headrace::ops {
namespace {

constexpr int64_t kSizeMax = INT32_MAX;

// A scalar stands for an unknown rank.
StatusOr<PartialShape> PatternIn(const Value& value) {
  HR_RETURN_IF_ERROR(CheckTensor(value));
  HR_ASSIGN_OR_RETURN(Shape sizes, FewInts(value.tensor(), "element_shape"));
  const bool is_scalar = value.tensor().shape().empty();
  if (std::ranges::any_of(sizes,
                          [&](int64_t size) { return is_scalar ? size != -1 : size < -1; })) {
    return InvalidArgument(ShapeText(sizes), " is not the shape of an element");
  }
  return is_scalar ? PartialShape() : PartialShape(std::move(sizes));
}

bool IsKnown(const PartialShape& shape) { return shape && std::ranges::count(*shape, -1) == 0; }

// Adds what `other` knows to `shape`.
Status Refine(PartialShape& shape, const PartialShape& other) {
  if (!shape) shape = other;
  if (!other) return {};
  bool fits = shape->size() == other->size();
  for (size_t axis = 0; fits && axis < other->size(); ++axis) {
    int64_t& size = (*shape)[axis];
    if (size < 0) size = (*other)[axis];
    fits = size == (*other)[axis] || (*other)[axis] < 0;
  }
  if (fits) return {};
  return InvalidArgument("the elements' shapes differ, ", Describe(shape), " and ",
                         Describe(other));
}

// By what the list, the node and, failing those, the elements say.
StatusOr<Shape> ElementShape(const Container& list, const Value& hint) {
  HR_ASSIGN_OR_RETURN(PartialShape shape, PatternIn(hint));
  HR_RETURN_IF_ERROR(Refine(shape, list.item_shape));
  if (!IsKnown(shape)) {
    HR_RETURN_IF_ERROR(list.items.ForEach([&](int64_t, const Value& item) {
      return Refine(shape, item.is_tensor() ? item.tensor().shape() : Shape());
    }));
  }
  if (IsKnown(shape)) return *shape;
  return InvalidArgument("the elements' shape ", Describe(shape), " is not fully known");
}

// An element that was never set is zero.
Status GetElement(Call& call, const Container& list, int64_t index, size_t output) {
  call.outputs[output] = list.items.At(index);
  if (!call.outputs[output].dead()) return {};
  if (list.item_type == Type::kVariant) {  // The gradient of a loop in a loop asks for this.
    call.outputs[output] = ValueOf(Container(Container::Kind::kNothing));
    return {};
  }
  HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(list.item_type));
  HR_ASSIGN_OR_RETURN(Shape shape, ElementShape(list, call.inputs.back()));
  return SetOutput(call, output, Zeros(call.device, dtype, std::move(shape)));
}

Status SetElement(Call& call, Container list, int64_t index) {
  Value& item = call.inputs.back();
  if (item.is_tensor() && !Fits(item.tensor().shape(), list.item_shape)) {
    return InvalidArgument("an element of ", ShapeText(item.tensor().shape()),
                           " does not fit a list of ", Describe(list.item_shape));
  }
  list.size = std::max(list.size, index + 1);
  if (list.size > (list.size_max < 0 ? kSizeMax : list.size_max)) {
    return InvalidArgument("the list is full, with ", list.size - 1, " elements");
  }
  HR_ASSIGN_OR_RETURN(list.items, list.items.With(call.device, index, std::move(item)));
  call.outputs[0] = ValueOf(std::move(list));
  return {};
}

StatusOr<int64_t> IndexIn(const Tensor& tensor, int64_t limit) {
  HR_RETURN_IF_ERROR(Ints::Below(tensor, limit, "index").status());
  return OneInt(tensor, "the index");
}

// For a kernel whose first input is a list, with elements of `type` if there is one.
Kernel OnList(std::optional<Type> type, std::function<Status(Call&, const Container&)> body) {
  return [type, body = std::move(body)](Call& call) {
    const auto* list = call.inputs[0].As<Container>();
    if (!list || list->kind != Container::Kind::kList) {
      return InvalidArgument("the first input is not a list");
    }
    if (type && *type != list->item_type) {
      return InvalidArgument("the list holds ", TypeName(list->item_type), ", not ",
                             TypeName(*type));
    }
    return body(call, *list);
  };
}

Type ElementType(Setup& setup) { return setup.attrs.TypeAt("element_dtype"); }

template <bool kIsReserved>
Kernel NewList(Setup& setup) {
  return OnTensors([type = ElementType(setup)](Call& call) {
    Container list = Container::ListOf(type, 0);
    HR_ASSIGN_OR_RETURN(list.item_shape, PatternIn(call.inputs[0]));
    int64_t& size = kIsReserved ? list.size : list.size_max;
    HR_ASSIGN_OR_RETURN(size, OneInt(call.in(1), "the size"));
    if (list.size < 0) return InvalidArgument("a list cannot have ", list.size, " elements");
    call.outputs[0] = ValueOf(std::move(list));
    return Status();
  });
}

Kernel PushBack(Setup& setup) {
  return OnList(ElementType(setup), [](Call& call, const Container& list) {
    return SetElement(call, list, list.size);
  });
}

Kernel PopBack(Setup& setup) {
  return OnList(ElementType(setup), [](Call& call, const Container& list) {
    if (list.size == 0) return InvalidArgument("cannot pop from an empty list");
    Container rest = list;
    HR_RETURN_IF_ERROR(GetElement(call, list, --rest.size, 1));
    HR_ASSIGN_OR_RETURN(rest.items, list.items.With(call.device, rest.size, Value()));
    call.outputs[0] = ValueOf(std::move(rest));
    return Status();
  });
}

Kernel GetItem(Setup& setup) {
  return OnList(ElementType(setup), [](Call& call, const Container& list) {
    HR_ASSIGN_OR_RETURN(const int64_t index, IndexIn(call.in(1), list.size));
    return GetElement(call, list, index, 0);
  });
}

Kernel SetItem(Setup& setup) {
  const bool grows = setup.attrs.Bool("resize_if_index_out_of_bounds", false);
  return OnList(ElementType(setup), [grows](Call& call, const Container& list) {
    HR_ASSIGN_OR_RETURN(const int64_t index, IndexIn(call.in(1), grows ? kSizeMax : list.size));
    return SetElement(call, list, index);
  });
}

Kernel ListSize(Setup& /*setup*/) {
  return OnList({}, [](Call& call, const Container& list) {
    return SetInts(call, 0, Type::kInt32, {}, Shape{list.size});
  });
}

Kernel GetElementShape(Setup& setup) {
  return OnList({}, [type = setup.attrs.TypeAt("shape_type")](Call& call, const Container& list) {
    if (!list.item_shape) return SetInts(call, 0, type, {}, Shape{-1});
    return SetInts(call, 0, type, {std::ssize(*list.item_shape)}, *list.item_shape);
  });
}

Kernel StackList(Setup& setup) {
  const int64_t size = setup.attrs.Int("num_elements", -1);
  return OnList(ElementType(setup), [size](Call& call, const Container& list) {
    if (size != -1 && size != list.size) {
      return InvalidArgument("the list has ", list.size, " elements, not ", size);
    }
    HR_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(list.item_type));
    HR_ASSIGN_OR_RETURN(const Shape each, ElementShape(list, call.inputs[1]));
    const bool has_strings = IsString(dtype);
    HR_ASSIGN_OR_RETURN(const Tensor all, Zeros(call.device, has_strings ? DType::kUint64 : dtype,
                                                Joined({list.size}, each)));
    HR_RETURN_IF_ERROR(list.items.ForEach([&](int64_t index, const Value& item) {
      HR_RETURN_IF_ERROR(CheckSameShape(each, item.tensor().shape()));
      HR_ASSIGN_OR_RETURN(const Tensor row,
                          has_strings ? Addresses(call.device, item.tensor()) : item.tensor());
      CopyBytes(row.data().view(), Items<char>(all) + index * row.data().size());
      return Status();
    }));
    return SetOutput(call, 0, has_strings ? StringsAt(call.device, all) : all);
  });
}

Status FromTensor(Call& call) {
  const Tensor& all = call.in(0);
  if (all.shape().empty()) return InvalidArgument("a scalar has no elements");
  Container list = Container::ListOf(TypeOf(all.dtype()), all.shape()[0]);
  HR_ASSIGN_OR_RETURN(list.item_shape, PatternIn(call.inputs[1]));
  const Shape each = Part(all.shape(), 1);
  if (list.size > kSizeMax || !Fits(each, list.item_shape)) {
    return InvalidArgument(ShapeText(all.shape()), " is not a list of ", Describe(list.item_shape));
  }
  if (Count(each) == 0) list.item_shape = each;  // Empty elements need no places.
  for (int64_t i = 0; i < list.size && Count(each) > 0; ++i) {
    HR_ASSIGN_OR_RETURN(list.items, list.items.With(call.device, i, all.Row(i)));
  }
  call.outputs[0] = ValueOf(std::move(list));
  return {};
}

}  // namespace

constinit const OpTable kListOps = {
    {"EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> (handle: variant)",
     NewList<false>},
    {"TensorListReserve(element_shape: shape_type, num_elements: int32) -> (handle: variant)",
     NewList<true>},
    {"TensorListPushBack(input_handle: variant, tensor: element_dtype) -> (output_handle: variant)",
     PushBack},
    {"TensorListPopBack(input_handle: variant, element_shape: int32) -> (output_handle: variant, "
     "tensor: element_dtype)",
     PopBack},
    {"TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape=int32) -> "
     "(item: element_dtype)",
     GetItem},
    {"TensorListSetItem(input_handle: variant, index: int32, item: element_dtype) -> "
     "(output_handle: variant)",
     SetItem},
    {"TensorListLength(input_handle: variant) -> (length: int32)", ListSize},
    {"TensorListElementShape(input_handle: variant) -> (element_shape: shape_type)",
     GetElementShape},
    {"TensorListStack(input_handle: variant, element_shape: int32) -> (tensor: element_dtype)",
     StackList},
    {"TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> (output_handle: "
     "variant)",
     Plain<FromTensor>},
};

}  // namespace headrace::ops
