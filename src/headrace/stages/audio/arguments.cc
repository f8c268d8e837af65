#include "headrace/stages/audio/arguments.h"

#include <optional>

#include "headrace/stages/field_values.h"
#include "headrace/tensor/cast.h"

namespace headrace {
StatusOr<double> NumberInField(Element& sample, const Key& field, double most) {
  HR_ASSIGN_OR_RETURN(const Element* value, FindField(sample, field));
  const std::optional<double> number = NumberIn(*value);
  if (number && *number >= 0 && *number <= most) return *number;
  return DataError("field ", DescribeKey(field), " is ",
                   number ? absl::StrCat(*number) : value->Describe(),
                   ", but must be a number from 0 to ", most);
}

StatusOr<Tensor> FloatArrayIn(const Element& value, size_t rank, const char* expected,
                              const FieldCall& call) {
  const auto* tensor = value.As<Tensor>();
  const bool is_float =
      tensor && (tensor->dtype() == DType::kFloat32 || tensor->dtype() == DType::kFloat64);
  if (is_float && !call.sample.is_batch && tensor->shape().size() == rank &&
      tensor->data().size() > 0) {
    return Cast(*tensor, DType::kFloat32, call.scratch);
  }
  const char* cure = call.sample.is_batch ? "; sound stages come before batch()"
                     : value.As<Blob>()   ? "; call decode_audio() first"
                     : value.As<Nest>()   ? "; name its field in the first argument"
                                          : "";
  return DataError("expected ", expected, ", but got ", value.Describe(), cure);
}

}  // namespace headrace
