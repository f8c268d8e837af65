// What the registry knows of stages and sources. Each is given as the JSON form of its message.
#include "headrace/pipeline/registry.h"

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "convert.h"
#include "headrace/pipeline/outline.h"

namespace headrace::python {
namespace {

namespace pb = google::protobuf;

template <typename Message>
Message MessageFrom(const std::string& json) {
  Message message;
  const auto status = pb::util::JsonStringToMessage(json, &message);
  if (!status.ok()) Check(InvalidArgument("a setting is out of range: ", status.ToString()));
  return message;
}

// A setting as Python would write it. `index` is for a repeated field.
nb::object SettingAt(const pb::Message& message, const pb::FieldDescriptor* field, int index) {
  std::string text;
  pb::TextFormat::PrintFieldValueToString(message, field, index, &text);
  nb::str shown(text.c_str());
  if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_DOUBLE) return nb::str(nb::float_(shown));
  if (field->cpp_type() == pb::FieldDescriptor::CPPTYPE_BOOL) return shown.attr("title")();
  return field->enum_type() ? shown.attr("lower")() : shown;
}

// Lists what a state must match of `field`, as "name=value". Nested messages are flattened.
void ListSettings(const pb::Message& message, const pb::FieldDescriptor* field, bool named,
                  nb::list& out) {
  const pb::Reflection& reflection = *message.GetReflection();
  if (MayChange(*field) || (field->has_presence() && !reflection.HasField(message, field))) return;
  if (field->message_type() && !field->is_repeated()) {
    const pb::Message& inner = reflection.GetMessage(message, field);
    for (int i = 0; i < field->message_type()->field_count(); ++i) {
      ListSettings(inner, field->message_type()->field(i), true, out);
    }
    return;
  }
  nb::list values;
  for (int i = 0; i < (field->is_repeated() ? reflection.FieldSize(message, field) : 1); ++i) {
    values.append(SettingAt(message, field, field->is_repeated() ? i : -1));
  }
  const nb::str form(field->is_repeated() ? "{}[{}]" : "{}{}");
  out.append(form.format(named ? field->name() + "=" : "", nb::str(", ").attr("join")(values)));
}

// For example "batch(size=4, remainder=keep)" or "take(10)". Loader states hold these.
template <typename Message>
nb::object Outline(const std::string& name, const Message& message) {
  nb::list settings;
  ListSettings(message, Message::descriptor()->FindFieldByNumber(message.kind_case()), false,
               settings);
  if (settings.empty()) return Text(name);
  return nb::str("{}({})").format(name, nb::str(", ").attr("join")(settings));
}

// None for a shard point, which changes no sample.
nb::object StageOutline(const std::string& json) {
  const auto stage = MessageFrom<v1::Stage>(json);
  const StageKind& kind = *Unwrap(KindOf(stage));
  if (std::holds_alternative<effect::ShardPoint>(kind.effect(stage))) return nb::none();
  return Outline(kind.name_in_states ? kind.name_in_states : kind.name.get(), stage);
}

}  // namespace

void BindRegistry(nb::module_& module) {
  module.def("stage_names", &StageNames);
  module.def("source_names", &SourceNames);
  module.def("check_stage", [](const std::string& json) {
    const auto stage = MessageFrom<v1::Stage>(json);
    Check(Unwrap(KindOf(stage))->check(stage));
  });
  module.def("check_source", [](const std::string& json) {
    const auto source = MessageFrom<v1::Source>(json);
    if (const auto check = Unwrap(KindOf(source))->check) Check(check(source));
  });
  module.def("stage_outline", &StageOutline);
  module.def("source_outline", [](const std::string& name, const std::string& json) {
    return Outline(name, MessageFrom<v1::Source>(json));
  });
}

}  // namespace headrace::python
