#include "headrace/stages/file_name.h"

#include "headrace/io/url.h"
#include "headrace/stages/field_values.h"

namespace headrace {
namespace {

constexpr size_t kFileNameBytesMax = 4096;

// Empty unless it is text.
std::string_view FileNameIn(const Element& value) {
  if (const auto* blob = value.As<Blob>(); blob && blob->kind == Blob::Kind::kText) {
    return blob->data.view();
  }
  const auto* tensor = value.As<Tensor>();
  if (!tensor || tensor->dtype() != DType::kText || !tensor->shape().empty()) return {};
  return tensor->strings()[0];
}

std::string_view FileNameIn(const Element& value, const char* field) {
  const Element* item = DictItem(value, field);
  return item ? FileNameIn(*item) : std::string_view();
}

}  // namespace

Status WithFileName(const Status& status, const Element& value, const Element& sample) {
  for (const std::string_view name :
       {FileNameIn(value), FileNameIn(value, "path"), FileNameIn(sample, "__key__")}) {
    if (!name.empty()) return WithContext(status, RedactUrl(name.substr(0, kFileNameBytesMax)));
  }
  return status;
}

}  // namespace headrace
