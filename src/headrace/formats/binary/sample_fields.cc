#include "headrace/formats/binary/sample_fields.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace headrace {
namespace {

std::vector<std::string> ExtensionsOf(const std::string& field) {
  std::vector<std::string> extensions;
  for (const absl::string_view part : absl::StrSplit(field, ';')) {
    extensions.push_back(
        absl::AsciiStrToLower(absl::StripPrefix(absl::StripAsciiWhitespace(part), ".")));
  }
  return extensions;
}

}  // namespace

StatusOr<SampleFields> SampleFields::From(const v1::Format::WebDataset& options) {
  SampleFields fields;
  for (const std::string& given : options.fields()) {
    const std::vector<std::string> extensions = ExtensionsOf(given);
    const std::string& name = fields.names_.emplace_back(absl::StrJoin(extensions, ";"));
    for (size_t rank = 0; rank < extensions.size(); ++rank) {
      const auto place = fields.by_extension_.try_emplace(extensions[rank], Field{name, rank});
      if (place.first->second.name == name) continue;
      return InvalidArgument("fields has ", Quoted(extensions[rank]), " in both ",
                             Quoted(place.first->second.name), " and ", Quoted(name));
    }
  }
  for (const v1::Format::WebDataset::Fill& fill : options.fills()) {
    const std::string name = absl::StrJoin(ExtensionsOf(fill.field()), ";");
    const bool is_field = fields.names_.empty()
                              ? name.find(';') == std::string::npos
                              : std::ranges::find(fields.names_, name) != fields.names_.end();
    if (!is_field) return InvalidArgument("fill names ", Quoted(name), ", but fields does not");
    fields.fills_[name] = fill.has_content()
                              ? Element(Blob{Blob::Kind::kBytes, Buffer::CopyOf(fill.content())})
                              : Element();
  }
  return fields;
}

std::optional<SampleFields::Field> SampleFields::Find(const std::string& extension) const {
  if (names_.empty()) return Field{extension};
  const auto found = by_extension_.find(extension);
  return found == by_extension_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::string> SampleFields::Complete(Nest& sample) const {
  for (const auto& [name, content] : fills_) {
    if (sample.Find(name)) continue;
    sample.keys.emplace_back(name);
    sample.items.push_back(content);
  }
  for (const std::string& name : names_) {
    if (!sample.Find(name)) return name;
  }
  return std::nullopt;
}

}  // namespace headrace
