#include "headrace/media/file_signature.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace headrace {
namespace {

// Names the text that a failed download or checkout leaves in a file's place.
const char* KindOfText(std::string_view bytes) {
  const std::string start = absl::AsciiStrToLower(Piece(bytes.substr(0, 512)));
  const auto has = [&](std::string_view part) { return start.find(part) != std::string::npos; };
  if (has("<!doctype html") || has("<html")) return "an HTML page";
  if (has("<svg")) return "an SVG drawing";
  if (start.starts_with("<?xml")) return "an XML document";
  if (start.starts_with("version ") && has("git-lfs")) return "a Git LFS pointer";
  return nullptr;
}

}  // namespace

Status UnreadableFile(std::string_view bytes, const char* format, const char* supported) {
  if (bytes.empty()) return DataError("the file is empty");
  if (format) return DataError(format, " is not supported, only ", supported);
  const char* text = KindOfText(bytes);
  return DataError("not a ", supported, " file", text ? absl::StrCat(" but ", text) : "",
                   ": it starts with \"", absl::CHexEscape(Piece(bytes.substr(0, 16))), "\"");
}

}  // namespace headrace
