#include "headrace/stages/image/annotations.h"

#include <map>

#include "headrace/media/boxes.h"
#include "headrace/stages/image/box_fields.h"
#include "headrace/stages/image/mask_array.h"
#include "headrace/tensor/cast.h"
#include "headrace/tensor/packed_nest.h"

namespace headrace {
namespace {

// The work for one sample. All boxes come first, since the other fields lose rows with them.
class AnnotationMover {
 public:
  AnnotationMover(const v1::Annotations& annotations, const ImageLayout& image,
                  const ImageReport& report, const FieldCall& call)
      : annotations_(annotations), image_(image), report_(report), call_(call) {}

  StatusOr<std::vector<std::pair<Key, Element>>> Run() && {
    for (const Boxes& boxes : annotations_.boxes()) {
      HR_RETURN_IF_ERROR(Replace("boxes", boxes.place(), [&](const Element& value) {
        return MovedBoxField(boxes, value);
      }));
      for (const Place& label : boxes.labels()) HR_RETURN_IF_ERROR(AddLabel(label));
    }
    for (const Mask& mask : annotations_.masks()) {
      HR_RETURN_IF_ERROR(Replace("masks", mask.place(),
                                 [&](const Element& value) { return MovedMask(mask, value); }));
    }
    return std::move(results_);
  }

 private:
  using Boxes = v1::Annotations::Boxes;
  using Mask = v1::Annotations::Mask;
  using Place = v1::Annotations::Place;

  static Key KeyOf(const Place& place) { return FieldOf(place.field()).value_or(Key()); }

  Status Replace(const char* argument, const Place& place,
                 absl::FunctionRef<StatusOr<Element>(const Element&)> make) {
    const Key field = KeyOf(place);
    const StatusOr<Element*> value = FindNestedField(call_.sample.value, field);
    if (!value.ok()) {
      return DataError(argument, ": ", value.status().message(),
                       "; a field stays tied to its image", " until a stage is given ", argument,
                       "=()");
    }
    StatusOr<Element> result = make(**value);
    if (!result.ok()) {
      return WithContext(result.status(), absl::StrCat(argument, ": field ", DescribeKey(field)));
    }
    results_.emplace_back(FieldOf(place.into()).value_or(field), *std::move(result));
    return {};
  }

  StatusOr<Element> MovedBoxField(const Boxes& boxes, const Element& value) {
    using Format = BoxRules::Format;
    const BoxRules rules{boxes.format() == Boxes::XYXY   ? Format::kXyxy
                         : boxes.format() == Boxes::XYWH ? Format::kXywh
                                                         : Format::kCxcywh,
                         boxes.is_relative(), boxes.size_min()};
    HR_ASSIGN_OR_RETURN(const std::vector<double> numbers, NumbersOfBoxes(value));
    HR_ASSIGN_OR_RETURN(MovedBoxes moved, MoveBoxes(numbers, rules, report_.input, report_.steps));
    kept_.push_back({std::ssize(numbers) / 4, std::move(moved.rows)});
    const std::string_view bytes(reinterpret_cast<const char*>(moved.boxes.data()),
                                 std::span(moved.boxes).size_bytes());
    return Element(Tensor(DType::kFloat32, {std::ssize(moved.boxes), 4}, Buffer::CopyOf(bytes)));
  }

  // Of the boxes that were moved last.
  Status AddLabel(const Place& label) {
    const auto is_it = [&](const Mask& mask) { return KeyOf(mask.place()) == KeyOf(label); };
    if (std::ranges::any_of(annotations_.masks(), is_it)) {
      boxes_of_mask_[KeyOf(label)] = kept_.size() - 1;
      return {};
    }
    return Replace("labels", label, [&](const Element& value) -> StatusOr<Element> {
      if (HoldsMasks(value)) {
        return DataError("its rows have the image's size; name it in masks=, so that it moves");
      }
      return KeepRows(value, kept_.back(), call_.scratch);
    });
  }

  bool HoldsMasks(const Element& labels) const {
    const Nest* list = labels.As<Nest>();
    const auto* array = (list && !list->items.empty() ? list->items[0] : labels).As<Tensor>();
    if (array == nullptr || array->shape().size() != (list ? 2 : 3)) return false;
    const auto sides = std::span(array->shape()).last(2);
    return sides[0] == report_.input.height && sides[1] == report_.input.width;
  }

  // The boxes for each of which a mask has a plane, or null. Unless labels= says otherwise, the
  // planes of a clip's mask are its frames, and those of an image's go with its boxes.
  StatusOr<const KeptBoxes*> BoxesOfPlanes(const Key& field, bool has_planes) const {
    if (const auto named = boxes_of_mask_.find(field); named != boxes_of_mask_.end()) {
      if (has_planes) return &kept_[named->second];
      return DataError("as it is among the labels, it must be [boxes, height, width]");
    }
    if (!has_planes || image_.is_clip || kept_.empty()) return nullptr;
    if (kept_.size() == 1) return kept_.data();
    return DataError("there are several fields of boxes; say in labels= whose masks it holds");
  }

  StatusOr<Element> MovedMask(const Mask& settings, const Element& value) const {
    const Key field = KeyOf(settings.place());
    if (ListLength(value) == 0) {  // It shows no type, so it stays a list.
      HR_ASSIGN_OR_RETURN(const KeptBoxes* boxes, BoxesOfPlanes(field, true));
      return boxes ? KeepRows(value, *boxes, call_.scratch) : value;
    }
    const MaskSource source{report_.input, settings.exif_orientation(),
                            boxes_of_mask_.contains(field)};
    HR_ASSIGN_OR_RETURN(MaskArray mask, ReadMaskArray(value, source, call_.scratch));
    // It comes first, since the fill need only fit the new type.
    if (const std::optional<DType> dtype = DTypeNamed(settings.dtype())) {
      HR_ASSIGN_OR_RETURN(mask.values, Cast(mask.values, *dtype, call_.scratch));
    }
    HR_ASSIGN_OR_RETURN(const KeptBoxes* boxes, BoxesOfPlanes(field, mask.row_axis > 0));
    if (boxes) {
      HR_ASSIGN_OR_RETURN(const Element rows,
                          KeepRows(Element(mask.values), *boxes, call_.scratch));
      mask.values = *rows.As<Tensor>();
    } else if (image_.is_clip && mask.row_axis > 0 && mask.values.shape()[0] != image_.frames) {
      return DataError("it is ", mask.values.Describe(), ", but the clip has ", image_.frames,
                       " frames");
    }
    // No instance is in what gets uncovered.
    HR_ASSIGN_OR_RETURN(Tensor moved, MoveMaskArray(mask, boxes ? 0 : settings.fill(),
                                                    report_.steps, call_.scratch));
    return Element(std::move(moved));
  }

  const v1::Annotations& annotations_;
  const ImageLayout& image_;
  const ImageReport& report_;
  const FieldCall& call_;
  std::vector<KeptBoxes> kept_;          // For each field of boxes.
  std::map<Key, size_t> boxes_of_mask_;  // For the masks that are labels too: a place in `kept_`.
  std::vector<std::pair<Key, Element>> results_;
};

}  // namespace

StatusOr<std::vector<std::pair<Key, Element>>> MoveAnnotations(const v1::Annotations& annotations,
                                                               const ImageLayout& image,
                                                               const ImageReport& report,
                                                               const FieldCall& call) {
  return AnnotationMover(annotations, image, report, call).Run();
}

}  // namespace headrace
