#pragma once

#include <string_view>

#include "headrace/media/image_view.h"

namespace headrace {

// The EXIF orientation of a JPEG, PNG or WebP file, from 1 to 8. It is 1, which means upright, if
// the file is of another format or has none, or if its EXIF data is malformed.
int ReadExifOrientation(std::string_view file);

// How an image's stored pixels become upright: by mirroring, and then swapping rows and columns.
class Orientation {
 public:
  // `exif` is from 1 to 8.
  explicit Orientation(int exif);

  bool IsUpright() const { return !mirrors_rows_ && !mirrors_columns_ && !transposes_; }
  ImageSize UprightSize(const ImageSize& stored) const;
  // Where a box of the upright image lies in the stored one.
  Box StoredBox(const Box& upright, const ImageSize& stored) const;
  // Where the top left corner of the stored image lies in the upright one.
  Point StoredCorner(const ImageSize& stored) const;
  // `stored` is not in `scratch`, where the result lives.
  ImageView TurnUpright(const ImageView& stored, Scratch& scratch) const;

 private:
  bool mirrors_rows_;
  bool mirrors_columns_;
  bool transposes_;
};

}  // namespace headrace
