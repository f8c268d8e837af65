#include "headrace/pipeline/provenance.h"

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "headrace/io/url.h"
#include "headrace/pipeline/source.h"

namespace headrace {
namespace {

// A JSON object without its absent items. Bytes that are not UTF-8 stay, as a path may have them.
class JsonObject {
 public:
  void Add(const char* key, const std::string& text) {
    if (text.empty()) return;
    std::string quoted = "\"";
    for (const char byte : text) {
      if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
        absl::StrAppendFormat(&quoted, "\\u%04x", byte);
      } else {
        quoted += byte;
      }
    }
    AddJson(key, quoted + '"');
  }
  void Add(const char* key, const std::optional<uint64_t>& number) {
    if (number) AddJson(key, absl::StrCat(*number));
  }
  void Add(const char* key, const std::optional<TokenRange>& range) {
    if (range) AddJson(key, absl::StrCat("[", range->first, ",", range->end, "]"));
  }
  void Add(const char* key, const std::vector<std::string>& objects) {
    if (!objects.empty()) AddJson(key, "[" + absl::StrJoin(objects, ",") + "]");
  }
  void Add(const FilePlace& place) {
    Add("file", RedactUrl(place.path));
    Add("record", place.record);
    Add("line", place.line);
    Add("offset", place.offset);
    Add("file_tokens", place.tokens);
  }

  std::string Text() const { return "{" + items_ + "}"; }

 private:
  void AddJson(const char* key, const std::string& json) {
    absl::StrAppend(&items_, items_.empty() ? "\"" : ",\"", key, "\":", json);
  }

  std::string items_;
};

std::vector<std::string> ProvenanceTexts(const std::vector<Provenance>& all) {
  std::vector<std::string> texts;
  for (const Provenance& provenance : all) {
    JsonObject object;
    object.Add("input", provenance.input);
    object.Add("part", provenance.part);
    object.Add("split", provenance.split);
    object.Add("index", provenance.index);
    std::vector<std::string> more_files;
    for (const FilePlace& place : provenance.files) {
      JsonObject further;
      const bool is_first = &place == provenance.files.data();
      (is_first ? object : further).Add(place);
      if (!is_first) more_files.push_back(further.Text());
    }
    object.Add("more_files", more_files);
    object.Add("tokens", provenance.tokens);
    object.Add("columns", provenance.columns);
    object.Add("rows", ProvenanceTexts(provenance.rows));
    object.Add("segments", ProvenanceTexts(provenance.segments));
    texts.push_back(object.Text());
  }
  return texts;
}

}  // namespace

FilePlace FilePlace::OfRecord(std::string path, std::string_view unit,
                              std::optional<uint64_t> number, uint64_t offset) {
  if (number && unit == "line") {
    return {.path = std::move(path), .line = *number + 1, .offset = offset};
  }
  return {.path = std::move(path), .record = number, .offset = offset};
}

void Provenance::AddInput(const std::string& name, size_t number) {
  std::string& path = name.empty() ? part : input;
  path = absl::StrCat(name.empty() ? absl::StrCat(number) : name, path.empty() ? "" : "/", path);
  for (Provenance& row : rows) row.AddInput(name, number);
  for (Provenance& segment : segments) segment.AddInput(name, number);
}

StatusOr<Provenance> Describer::ProvenanceOf(const Origin& origin, const Context& context) const {
  // What was joined within one of the source's inputs is for that input's describer.
  if (!origin.joined || origin.joined->describer != this) return FindInSource(origin, context);
  Provenance whole;
  for (const auto& [inner, first, count, column] : origin.joined->members) {
    HR_ASSIGN_OR_RETURN(Provenance member, ProvenanceOf(inner, context));
    if (!origin.joined->is_batch) {
      member.tokens = {first, first + count};
      member.columns = {column, column + count};
    }
    (origin.joined->is_batch ? whole.rows : whole.segments).push_back(std::move(member));
  }
  return whole;
}

StatusOr<Provenance> Describer::FindInSource(const Origin& origin, const Context& context) const {
  HR_ASSIGN_OR_RETURN(FilePlaces files, FindInFiles(origin.index, context));
  return Provenance{.index = origin.index, .files = std::move(files)};
}

StatusOr<FilePlaces> Describer::FindInFiles(uint64_t index, const Context&) const {
  std::string path = Label(index);
  return path.empty() ? FilePlaces() : FilePlaces{{.path = std::move(path)}};
}

StatusOr<Element> DescribeRows(const Sample& sample, const Describer& describer,
                               const Context& context) {
  std::vector<Provenance> rows(1);
  HR_ASSIGN_OR_RETURN(rows[0], describer.ProvenanceOf(sample.origin, context));
  if (sample.is_batch && !rows[0].rows.empty()) rows = std::exchange(rows[0].rows, {});
  Nest list{.kind = Nest::Kind::kList};
  for (std::string& text : ProvenanceTexts(rows)) {
    list.items.emplace_back(Blob{Blob::Kind::kText, Buffer::Adopt(std::move(text))});
  }
  return Element(std::move(list));
}

}  // namespace headrace
