#include "headrace/pipeline/value_digest.h"

#include <xxhash.h>

#include <bit>

#include "headrace/base/random.h"
#include "headrace/tensor/packed_nest.h"
#include "headrace/tensor/stack.h"

namespace headrace {
namespace {

constexpr size_t kPathBytesMax = 4096;

struct Digester {
  void Add(uint64_t number) { contents = MixKey(contents, number); }

  void operator()(std::monostate) {}
  void operator()(const Element::Host&) {}
  void operator()(const Element::Packed& packed) { (*this)(packed->Unpack()); }
  void operator()(bool flag) { Add(flag ? 1 : 0); }
  void operator()(int64_t number) { Add(number); }
  void operator()(double number) { Add(std::bit_cast<uint64_t>(number)); }
  void operator()(const std::string& text) { AddText(text); }

  void operator()(const Blob& blob) {
    if (blob.kind != Blob::Kind::kObject) AddText(blob.data.view());
  }

  void operator()(const Tensor& tensor) {
    contents = Fold(contents, DTypeName(tensor.dtype()));
    for (int64_t size : tensor.shape()) Add(size);
    if (!IsString(tensor.dtype())) {
      contents = Fold(contents, tensor.data().view());
      return;
    }
    for (const std::string& text : tensor.strings()) AddText(text);
  }

  // A dict's order may be that of a set, which differs between processes. So items are summed.
  void operator()(const Nest& nest) {
    Digester sum;
    for (size_t i = 0; i < nest.items.size(); ++i) {
      Digester item;
      std::visit(item, KeyAt(nest, i));
      std::visit(item, nest.items[i].value());
      sum.contents += item.contents;
      sum.paths += item.paths;
    }
    Add(sum.contents);
    paths = MixKey(paths, sum.paths);
  }

  void AddText(std::string_view text) {
    constexpr size_t kNone = std::string_view::npos;
    const bool is_path = text.size() <= kPathBytesMax && text.find('/') != kNone &&
                         (text[0] == '/' || text.find_first_of(" \n") == kNone);
    if (is_path) {
      // A URL's password and signature are renewed now and then.
      if (const size_t mark = text.find("://"); mark != kNone) {
        text = text.substr(0, text.find('?'));
        text.remove_prefix(text.rfind('@', text.find('/', mark + 3)) + 1);
      }
      paths = Fold(paths, text);
      text.remove_prefix(text.rfind('/') + 1);
    }
    contents = Fold(contents, text);
  }

  uint64_t contents = 0;
  uint64_t paths = 0;
};

}  // namespace

uint64_t Fold(uint64_t digest, std::string_view bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
}

void AddToDigest(const Element& value, v1::ValueDigest& digest) {
  Digester digester{digest.contents(), digest.paths()};
  std::visit(digester, value.value());
  digest.set_contents(digester.contents);
  digest.set_paths(digester.paths);
}

}  // namespace headrace
