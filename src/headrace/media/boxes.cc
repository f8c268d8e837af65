#include "headrace/media/boxes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "absl/strings/str_join.h"

namespace headrace {
namespace {

using StoredBox = std::array<float, 4>;

// A box along one axis, in pixels.
struct BoxSide {
  double low = 0;
  double high = 0;

  double length() const { return high - low; }
  BoxSide Shifted(double by) const { return {low + by, high + by}; }
  BoxSide Mirrored(int size) const { return {size - high, size - low}; }
  BoxSide Resized(int from, int to) const { return {low * to / from, high * to / from}; }
};

using BoxSides = std::array<BoxSide, 2>;  // Along x, and along y.

// The smallest box that holds all of the warped one. None if the warp shows only a line.
std::optional<BoxSides> WarpedBox(const BoxSides& box, const Affine& warp) {
  const double determinant = warp.xx * warp.yy - warp.xy * warp.yx;
  if (!std::isnormal(determinant)) return std::nullopt;
  const BoxSide x = box[0].Shifted(-warp.x0);
  const BoxSide y = box[1].Shifted(-warp.y0);
  const auto side = [&](double of_x, double of_y) {
    const auto [x_low, x_high] = std::minmax({of_x * x.low, of_x * x.high});
    const auto [y_low, y_high] = std::minmax({of_y * y.low, of_y * y.high});
    return BoxSide{x_low + y_low, x_high + y_high};
  };
  return BoxSides{side(warp.yy / determinant, -warp.xy / determinant),
                  side(-warp.yx / determinant, warp.xx / determinant)};
}

std::optional<BoxSides> BoxAfter(const ImageStep& step, const BoxSides& box) {
  const auto [x, y] = box;
  const auto [rows, columns] = step.box;
  switch (step.kind) {
    case ImageStep::Kind::kCrop:
      return BoxSides{x.Shifted(-columns.begin), y.Shifted(-rows.begin)};
    case ImageStep::Kind::kMirror:
      return BoxSides{x.Mirrored(step.from.width), y};
    case ImageStep::Kind::kFlipRows:
      return BoxSides{x, y.Mirrored(step.from.height)};
    case ImageStep::Kind::kResize:
      return BoxSides{x.Resized(step.from.width, step.to.width),
                      y.Resized(step.from.height, step.to.height)};
    case ImageStep::Kind::kPad:
      return BoxSides{x.Shifted(columns.begin), y.Shifted(rows.begin)};
    case ImageStep::Kind::kWarp:
      break;
  }
  return WarpedBox(box, step.warp);
}

// Reads and writes the boxes of an image of one size.
class BoxCanvas {
 public:
  BoxCanvas(const BoxRules& rules, const ImageSize& size)
      : rules_(rules), lengths_{1.0 * size.width, 1.0 * size.height} {}

  BoxSides Load(const StoredBox& box) const {
    BoxSides sides;
    for (int axis = 0; axis < 2; ++axis) {
      const double first = box[axis] * Unit(axis);
      const double second = box[axis + 2] * Unit(axis);
      sides[axis] = rules_.format == Format::kXyxy ? BoxSide{first, second}
                    : rules_.format == Format::kXywh
                        ? BoxSide{first, first + second}
                        : BoxSide{first - second / 2, first + second / 2};
    }
    return sides;
  }

  StoredBox StoreClipped(const BoxSides& sides) const {
    StoredBox box{};
    for (int axis = 0; axis < 2; ++axis) {
      const double low = std::clamp(sides[axis].low, 0.0, lengths_[axis]) / Unit(axis);
      const double high = std::clamp(sides[axis].high, 0.0, lengths_[axis]) / Unit(axis);
      box[axis] = static_cast<float>(rules_.format == Format::kCxcywh ? (low + high) / 2 : low);
      box[axis + 2] = static_cast<float>(rules_.format == Format::kXyxy ? high : high - low);
    }
    return box;
  }

  // True of all that StoreClipped gives, though a rounded width can reach a little past the edge.
  bool Holds(const StoredBox& box) const {
    const double slack = rules_.format == Format::kXyxy ? 0 : 0x1p-22;
    const BoxSides sides = Load(box);
    const auto holds = [&](int axis) {
      return sides[axis].low >= -slack * lengths_[axis] &&
             sides[axis].high <= (1 + slack) * lengths_[axis];
    };
    return holds(0) && holds(1);
  }

  double ShorterSide(const StoredBox& box) const {
    const BoxSides sides = Load(box);
    return std::min(sides[0].length(), sides[1].length());
  }

  bool Vanishes(const StoredBox& box) const {
    constexpr double kRoundingPixels = 1e-3;
    const double side = ShorterSide(box);
    return !(side > 0 && side + kRoundingPixels >= rules_.size_min);
  }

 private:
  using Format = BoxRules::Format;

  double Unit(int axis) const { return rules_.is_relative ? lengths_[axis] : 1; }

  BoxRules rules_;
  std::array<double, 2> lengths_;
};

// A wrong format would lose boxes without a word, so its signs are errors.
StatusOr<std::vector<StoredBox>> CheckedBoxes(std::span<const double> numbers,
                                              const BoxRules& rules, const ImageSize& size) {
  const auto fault = [&](size_t row, const char* what) {
    return DataError("box ", row, " is [", absl::StrJoin(numbers.subspan(4 * row, 4), ", "), "], ",
                     what);
  };
  const bool all_are_shares = std::ranges::all_of(numbers, [](double n) { return n <= 1; });
  const BoxCanvas canvas(rules, size);
  std::vector<StoredBox> boxes(numbers.size() / 4);
  for (size_t row = 0; row < boxes.size(); ++row) {
    for (size_t i = 0; i < 4; ++i) {
      const double number = numbers[4 * row + i];
      if (!(std::abs(number) <= std::numeric_limits<float>::max())) {
        return fault(row, "which is not finite");
      }
      if (rules.is_relative && std::abs(number) > 2) {
        return fault(row,
                     "which is not in shares of the image's size, as relative_boxes=True says");
      }
      boxes[row][i] = static_cast<float>(number);
    }
    const double side = canvas.ShorterSide(boxes[row]);
    if (side < 0) return fault(row, "which has a negative width or height; is box_format right?");
    if (!rules.is_relative && all_are_shares && side > 0 && canvas.Vanishes(boxes[row])) {
      return fault(row,
                   "less than a pixel; for shares of the image's size, pass relative_boxes=True");
    }
  }
  return boxes;
}

std::optional<StoredBox> MoveBox(StoredBox box, const BoxRules& rules, const ImageSize& size,
                                 std::span<const ImageStep> steps) {
  BoxCanvas canvas(rules, size);
  if (!canvas.Holds(box)) box = canvas.StoreClipped(canvas.Load(box));
  for (const ImageStep& step : steps) {
    if (canvas.Vanishes(box)) return std::nullopt;
    const std::optional<BoxSides> moved = BoxAfter(step, canvas.Load(box));
    if (!moved) return std::nullopt;
    canvas = BoxCanvas(rules, step.to);
    box = canvas.StoreClipped(*moved);
  }
  return canvas.Vanishes(box) ? std::nullopt : std::optional(box);
}

}  // namespace

StatusOr<MovedBoxes> MoveBoxes(std::span<const double> numbers, const BoxRules& rules,
                               const ImageSize& size, std::span<const ImageStep> steps) {
  HR_ASSIGN_OR_RETURN(const std::vector<StoredBox> boxes, CheckedBoxes(numbers, rules, size));
  MovedBoxes moved;
  for (int64_t row = 0; row < std::ssize(boxes); ++row) {
    if (const std::optional<StoredBox> box = MoveBox(boxes[row], rules, size, steps)) {
      moved.boxes.push_back(*box);
      moved.rows.push_back(row);
    }
  }
  return moved;
}

}  // namespace headrace
