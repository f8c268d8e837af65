#include "headrace/stages/image/annotation_settings.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "headrace/pipeline/registry.h"
#include "headrace/tensor/cast.h"

namespace headrace {
namespace {

using AnnotationPlace = v1::Annotations::Place;

// With the field that each result is in, and in an order that does not depend on the message's.
std::set<std::string> SettingsOfResults(const v1::Annotations& annotations) {
  const auto result = [](const AnnotationPlace& place) {
    return (FieldOf(place.into()) ? place.into() : place.field()).SerializeAsString();
  };
  std::set<std::string> settings;
  for (v1::Annotations::Mask mask : annotations.masks()) {
    const std::string field = result(mask.place());
    mask.clear_place();
    settings.insert(absl::StrCat("mask", field, mask.SerializeAsString()));
  }
  for (v1::Annotations::Boxes boxes : annotations.boxes()) {
    const std::string field = result(boxes.place());
    for (const AnnotationPlace& label : boxes.labels()) {
      settings.insert(absl::StrCat("label", field, result(label)));
    }
    boxes.clear_place();
    boxes.clear_labels();
    settings.insert(absl::StrCat("boxes", field, boxes.SerializeAsString()));
  }
  return settings;
}

// A label that is one of the masks comes once.
std::vector<const AnnotationPlace*> PlacesOf(const v1::Annotations& annotations) {
  std::vector<const AnnotationPlace*> places;
  std::set<std::string> masks;
  for (const v1::Annotations::Mask& mask : annotations.masks()) {
    places.push_back(&mask.place());
    masks.insert(mask.place().SerializeAsString());
  }
  for (const v1::Annotations::Boxes& boxes : annotations.boxes()) {
    places.push_back(&boxes.place());
    for (const AnnotationPlace& label : boxes.labels()) {
      if (masks.erase(label.SerializeAsString()) == 0) places.push_back(&label);
    }
  }
  return places;
}

bool AreAllInPlace(const v1::Annotations& annotations) {
  return std::ranges::none_of(PlacesOf(annotations), [](const AnnotationPlace* place) {
    return FieldOf(place->into()).has_value();
  });
}

// Whether `next` does all that `decoding` would, for a stage that has no steps.
bool CoversDecoding(v1::Annotations next, v1::Annotations decoding) {
  const bool casts = std::ranges::any_of(
      decoding.masks(), [](const v1::Annotations::Mask& mask) { return !mask.dtype().empty(); });
  for (v1::Annotations* annotations : {&next, &decoding}) {
    for (v1::Annotations::Mask& mask : *annotations->mutable_masks()) {
      mask.clear_fill();
      if (!casts) mask.clear_dtype();
    }
  }
  return AreAllInPlace(decoding) &&
         std::ranges::includes(SettingsOfResults(next), SettingsOfResults(decoding));
}

}  // namespace

Status CheckAnnotations(const v1::ImageStage& stage) {
  const std::vector<const AnnotationPlace*> places = PlacesOf(stage.annotations());
  if (places.empty()) return {};
  if (!FieldOf(stage)) {
    return InvalidArgument("with masks= or boxes=, the first argument must name the image's field");
  }
  std::multiset<std::optional<Key>> named = {FieldOf(stage), FieldOf(stage.into())};
  for (const AnnotationPlace* place : places) {
    if (!FieldOf(place->field())) return InvalidArgument("masks, boxes and labels must be fields");
    named.insert({FieldOf(place->field()), FieldOf(place->into())});
  }
  for (const std::optional<Key>& field : named) {
    if (!field || named.count(field) == 1) continue;
    return InvalidArgument("field ", DescribeKey(*field),
                           " comes twice among the image, its masks, boxes and labels, and into");
  }
  for (const v1::Annotations::Mask& mask : stage.annotations().masks()) {
    const std::optional<DType> dtype = DTypeNamed(mask.dtype());
    if (mask.dtype().empty() || (dtype && CanCast(*dtype))) continue;
    return InvalidArgument("mask_dtype must be bool, an integer type, float32 or float64, not ",
                           mask.dtype());
  }
  const v1::ImageStage::Padding& padding =
      stage.has_pad_image() ? stage.pad_image() : stage.random_crop().padding();
  for (const v1::Annotations::Boxes& boxes : stage.annotations().boxes()) {
    if (padding.mode() != v1::ImageStage::CONSTANT) {
      return InvalidArgument(
          "with boxes, padding_mode must be 'constant', as the others show objects without a box");
    }
    if (!v1::Annotations::Boxes::Format_IsValid(boxes.format())) {
      return InvalidArgument("box_format is not a known one");
    }
    HR_RETURN_IF_ERROR(CheckRange("min_box_size", boxes.size_min(), 0));
  }
  return {};
}

bool FuseAnnotations(std::optional<v1::Annotations>& fused, const v1::ImageStage& next,
                     bool only_decodes) {
  if (!next.has_annotations()) return true;  // It moves no pixels, or nothing is tied to them.
  const v1::Annotations& added = next.annotations();
  if (only_decodes && (!fused || (AreAllInPlace(added) && CoversDecoding(added, *fused)))) {
    fused = added;
    return true;
  }
  return fused && AreAllInPlace(added) && SettingsOfResults(added) == SettingsOfResults(*fused);
}

}  // namespace headrace
