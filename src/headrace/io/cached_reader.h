#pragma once

#include <memory>

#include "headrace/io/cache_block.h"
#include "headrace/io/file.h"

namespace headrace {

class DiskCache;

// Gives the bytes that `storage` gives, from the cache where it can. It keeps no file whose version
// is unknown. Files of kUnpacked must fit; others that do not are read from `storage`.
std::shared_ptr<const UrlReader> ReadThroughCache(std::shared_ptr<const UrlReader> storage,
                                                  std::shared_ptr<DiskCache> cache,
                                                  BlockKind kind = BlockKind::kRemote);

// A URL without its password, and without the signature that lets its holder read it for a while.
// Any other query stays, since it may choose the file.
std::string WithoutCredentials(std::string_view url);

}  // namespace headrace
