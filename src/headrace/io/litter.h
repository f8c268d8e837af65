// What systems, archivers and editors leave among data, and what stands in for data that is absent.
// Every source uses these rules: for folders, globs, classes of images and members of archives.
#pragma once

#include <cstddef>
#include <string_view>

#include "headrace/base/status.h"

namespace headrace {

// For the name of one file or folder: a hidden one, "__MACOSX", "Thumbs.db", "a.csv~" and the like.
bool IsLitter(std::string_view name);

// For the path of a file in an archive: whether it is litter, or lies in a folder of litter. The
// data itself may have been packed from below a hidden folder, as in "home/.cache/train/1.jpg". So
// of hidden folders only those count that are known to hold no data, such as ".git".
bool IsLitterInArchive(std::string_view path);

// A larger file is no Git LFS pointer.
inline constexpr size_t kLfsPointerBytesMax = 1024;

// A DataError if `content`, which is a whole file, is a Git LFS pointer.
Status RefuseLfsPointer(std::string_view content);

}  // namespace headrace
