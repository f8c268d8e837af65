#include "headrace/media/image_occlusion.h"

#include <cstring>
#include <string>

#include "headrace/media/distributions.h"
#include "headrace/media/image_values.h"

namespace headrace {
namespace {

// Calls `visit(plane, offset)` with where each row of the box starts, in bytes and in order.
template <typename Visit>
void ForEachRowOfBox(const Planes& planes, const Box& box, Visit visit) {
  for (size_t plane = 0; plane < planes.count; ++plane) {
    for (int y = box.rows.begin; y < box.rows.end(); ++y) {
      const size_t pixel = (plane * planes.height + y) * planes.width + box.columns.begin;
      visit(plane, pixel * planes.pixel_bytes);
    }
  }
}

template <DType kType, size_t kValueBytes>
void FillBoxWithNoiseOf(const Planes& planes, const Box& box, Random random, char* image) {
  static const std::string& table = *new std::string(ConvertValues(NormalQuantiles(), kType));
  constexpr size_t kValuesPerDraw = 64 / kNormalQuantileBits;
  const char* quantiles = table.data();
  const auto draw = [&](char* to, size_t count) {
    uint64_t bits = random.Next();
#pragma GCC unroll 5
    for (size_t i = 0; i < count; ++i, bits >>= kNormalQuantileBits) {
      const size_t index = bits % (1 << kNormalQuantileBits);
      std::memcpy(to + i * kValueBytes, quantiles + index * kValueBytes, kValueBytes);
    }
  };
  const size_t length = box.columns.length * planes.pixel_bytes / kValueBytes;
  ForEachRowOfBox(planes, box, [&](size_t /*plane*/, size_t offset) {
    char* to = image + offset;
    for (size_t left = length / kValuesPerDraw; left > 0; --left) {
      draw(to, kValuesPerDraw);
      to += kValuesPerDraw * kValueBytes;
    }
    draw(to, length % kValuesPerDraw);
  });
}

}  // namespace

void FillBox(const Planes& planes, const Box& box, std::string_view colour, char* image) {
  std::string rows;  // One for each plane.
  for (size_t first = 0; first < colour.size(); first += planes.pixel_bytes) {
    for (int x = 0; x < box.columns.length; ++x) rows.append(colour, first, planes.pixel_bytes);
  }
  const size_t row_bytes = box.columns.length * planes.pixel_bytes;
  ForEachRowOfBox(planes, box, [&](size_t plane, size_t offset) {
    rows.copy(image + offset, row_bytes, plane * row_bytes);
  });
}

void FillBoxWithNoise(const Planes& planes, const Box& box, DType dtype, Random random,
                      char* image) {
  const auto fill = dtype == DType::kFloat16    ? FillBoxWithNoiseOf<DType::kFloat16, 2>
                    : dtype == DType::kBfloat16 ? FillBoxWithNoiseOf<DType::kBfloat16, 2>
                                                : FillBoxWithNoiseOf<DType::kFloat32, 4>;
  fill(planes, box, random, image);
}

void PasteBox(const Planes& planes, const Box& box, const char* outside, const char* inside,
              char* result) {
  size_t written = 0;
  const auto copy_up_to = [&](size_t end, const char* from) {
    std::memcpy(result + written, from + written, end - written);
    written = end;
  };
  ForEachRowOfBox(planes, box, [&](size_t /*plane*/, size_t offset) {
    copy_up_to(offset, outside);
    copy_up_to(offset + box.columns.length * planes.pixel_bytes, inside);
  });
  copy_up_to(planes.count * planes.height * planes.width * planes.pixel_bytes, outside);
}

}  // namespace headrace
