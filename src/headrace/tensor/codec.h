// Elements as bytes, for the transports. The format is stored too: a dispatcher's journal holds the
// constants of registered pipelines in it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/tensor/element.h"

namespace headrace {

struct Decoded {
  Buffer header;
  std::vector<Element> elements;
};

// Encodes an opaque header and native elements. The first part holds the header, the structure and
// the small leaves. Each large leaf is a further part that shares the element's memory. So is a
// Slab, whose tensors are frozen when they are decoded.
std::vector<Buffer> Encode(std::string_view header, std::span<const Element> elements);

// Accepts any bytes; those that Encode could not have written give InvalidArgument.
// The parts must be aligned as an Allocator aligns.
StatusOr<Decoded> Decode(std::span<const Buffer> parts);

}  // namespace headrace
