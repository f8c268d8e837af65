#include "headrace/io/litter.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/match.h"

namespace headrace {
namespace {

// Whatever is called so, in any case, has no data in or below it.
bool IsKnownLitter(std::string_view name) {
  using Names = std::initializer_list<absl::string_view>;
  static const Names kNames = {
      // macOS
      "__MACOSX", ".AppleDouble", ".fseventsd", ".Spotlight-V100", ".TemporaryItems", "Icon\r",
      // Windows
      "Thumbs.db", "ehthumbs.db", "desktop.ini", "$RECYCLE.BIN", "System Volume Information",
      // Linux, and file servers
      "lost+found", ".thumbnails", ".snapshot", "@eaDir", "#recycle", "#snapshot", "@Recycle",
      ".@__thumb",
      // Programmers' tools
      ".git", ".hg", ".svn", ".dvc", ".ipynb_checkpoints", "__pycache__",
      // The headers of a tar archive, when a program that does not know them has unpacked it
      "PaxHeader", "@PaxHeader", "pax_global_header"};
  static const Names kStarts = {"._", ".Trash", "PaxHeaders.", "~$"};
  const absl::string_view text = Piece(name);
  const auto is_same = [&](absl::string_view known) {
    return known.size() == text.size() && absl::EqualsIgnoreCase(text, known);
  };
  const auto is_start = [&](absl::string_view start) { return absl::StartsWith(text, start); };
  if (std::ranges::any_of(kNames, is_same) || std::ranges::any_of(kStarts, is_start)) return true;
  // Editors' copies, and the mark of a download from Windows. Without a dot, "~" or "#" may be a
  // class of characters.
  return name.find('.') != std::string_view::npos &&
         (name.ends_with('~') || (name.starts_with('#') && name.ends_with('#')) ||
          name.ends_with("Zone.Identifier"));
}

}  // namespace

bool IsLitter(std::string_view name) { return name.starts_with('.') || IsKnownLitter(name); }

bool IsLitterInArchive(std::string_view path) {
  // Where the Hugging Face Hub's client notes what it has fetched.
  if (path.find(".cache/huggingface/download/") != std::string_view::npos) return true;
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    if (IsKnownLitter(path.substr(0, slash))) return true;
    path.remove_prefix(slash + 1);
  }
  return IsLitter(path);
}

Status RefuseLfsPointer(std::string_view content) {
  if (content.size() > kLfsPointerBytesMax || !content.starts_with("version https://git-lfs.")) {
    return {};
  }
  return DataError("it is a Git LFS pointer; run `git lfs pull` to fetch the data");
}

}  // namespace headrace
