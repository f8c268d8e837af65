// Serves reads from the disk cache, and fetches the blocks that it lacks.
#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "headrace/base/clock.h"
#include "headrace/io/disk_cache.h"
#include "headrace/io/file.h"

namespace headrace {

// One version of a file, as the cache knows it.
struct CachedFile {
  FileInfo info;
  BlockKey key;
  std::optional<bool> has_ranges;  // None until a miss has asked the storage.
};

// A range that is being read.
struct CachedRead {
  bool is_done() const { return rest.start >= rest.end || is_declined; }
  uint64_t block() const { return rest.start / kCacheBlockBytes; }
  // The bytes that have been read.
  StatusOr<Buffer> Join() const;

  CachedFile* file;
  ByteRange rest;
  uint64_t ahead_until = 0;  // A miss also fetches the blocks up to this offset.
  // If the cache has no room, the caller would rather read from the storage itself.
  bool may_decline = false;
  bool is_declined = false;
  std::vector<Buffer> parts;
};

// Of all threads and processes that miss a block, one claims and fetches it, and the others wait.
// Claims last only during a fetch, and nobody waits while holding one. For one call of Serve.
class BlockFetcher {
 public:
  using Examine = std::function<Status(std::span<CachedFile* const>)>;

  // Borrows its arguments. `examine` sets `has_ranges`.
  BlockFetcher(const UrlReader& storage, DiskCache& cache, const Examine& examine,
               const std::stop_token& stop)
      : storage_(storage), cache_(cache), examine_(examine), stop_(stop) {}

  Status Serve(std::span<CachedRead> reads);

 private:
  // What one round asks of the storage for one file.
  struct Order {
    std::set<uint64_t> blocks;
    std::vector<CachedRead*> readers;   // Those that start in these blocks.
    std::vector<CachedRead*> uncached;  // Those for which the cache has no room.
  };
  using Orders = std::map<CachedFile*, Order>;

  // Takes what the cache has of the read's next bytes, and tells whether that was any.
  StatusOr<bool> Advance(CachedRead& read);
  // One round. False if others have claimed all that is missing.
  StatusOr<bool> Fetch(std::span<CachedRead* const> missing);
  StatusOr<bool> OrderBlocks(CachedRead& read, CacheLedger& claims, Orders& orders,
                             uint64_t& ordered_bytes);
  Status Deliver(Orders& orders);
  // For storage without ranges: reads the file from its start, and keeps all that fits.
  StatusOr<bool> FetchWhole(CachedRead& first, std::span<CachedRead* const> missing,
                            Orders& orders);
  Status Download(CachedFile& file, std::span<CachedRead* const> reads);
  StatusOr<bool> Keep(const CachedFile& file, uint64_t number, std::string_view block);
  StatusOr<bool> Claim(CacheLedger& claims, const BlockKey& key) const;
  Status Pause();
  Status DoesNotFit(const CachedFile& file) const;

  const UrlReader& storage_;
  DiskCache& cache_;
  const Examine& examine_;
  const std::stop_token& stop_;
  // While it waits: the ledger's count of stores, and when that last changed.
  std::optional<uint64_t> stores_;
  TimePoint stored_at_;
  bool ignores_claims_ = false;
};

}  // namespace headrace
