#include "headrace/status/report.h"

#include <google/protobuf/util/json_util.h>

#include <utility>

#include "headrace/io/utf8.h"

namespace headrace::status {

std::string ToJson(const v1::ServerStatus& status) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  return google::protobuf::util::MessageToJsonString(status, &json, options).ok() ? json : "{}";
}

void MendText(google::protobuf::Message& message) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const Field*> fields;
  access.ListFields(message, &fields);
  for (const Field* field : fields) {
    const int count = field->is_repeated() ? access.FieldSize(message, field) : 0;
    if (field->type() == Field::TYPE_MESSAGE) {
      if (!field->is_repeated()) MendText(*access.MutableMessage(&message, field));
      for (int i = 0; i < count; ++i) MendText(*access.MutableRepeatedMessage(&message, field, i));
    } else if (field->type() == Field::TYPE_STRING) {
      if (!field->is_repeated())
        access.SetString(&message, field, MendUtf8(access.GetString(message, field)));
      for (int i = 0; i < count; ++i) {
        access.SetRepeatedString(&message, field, i,
                                 MendUtf8(access.GetRepeatedString(message, field, i)));
      }
    }
  }
}

std::optional<Duration> IdleClock::Observe(const v1::ServerStatus& status, TimePoint now) {
  const v1::PoolStatus& pool = status.pool();
  const bool is_busy =
      !pool.jobs().empty() || pool.tf_data_jobs() > 0 || status.run().clients() > 0;
  const double arrivals = pool.jobs_started() + status.run().joins();
  if (std::exchange(arrivals_, arrivals) != arrivals || is_busy) last_busy_ = now;
  if (is_busy || !last_busy_) return std::nullopt;
  return now - *last_busy_;
}

}  // namespace headrace::status
