#include "headrace/io/block_fetcher.h"

#include <algorithm>
#include <thread>

#include "headrace/io/url.h"

namespace headrace {
namespace {

constexpr uint64_t kRoundBytesMax = 32 * kCacheBlockBytes;  // They are in memory at once.
constexpr uint64_t kRequestBytesMax = 8 * kCacheBlockBytes;
constexpr uint64_t kUsualImageBytes = 128 << 10;  // Stands for a size that no listing has told.
constexpr uint64_t kWholeFile = UINT64_MAX;       // In place of a block's number, for its claim.
constexpr std::chrono::milliseconds kClaimPollTime(4);
// A process that holds a claim may be stopped, as by a debugger.
constexpr std::chrono::seconds kClaimWaitTimeMax(30);

// `bytes` are the next ones, up to the end of the range, of the block or of the file.
void Append(CachedRead& read, Buffer bytes) {
  const uint64_t end = std::min(read.rest.end, (read.block() + 1) * kCacheBlockBytes);
  read.rest.start += bytes.size();
  if (read.rest.start < end) read.rest.end = read.rest.start;
  read.parts.push_back(std::move(bytes));
}

// The result is a copy, since callers may write to what they have read.
void AppendFromBlock(CachedRead& read, std::string_view block) {
  block.remove_prefix(std::min(block.size(), read.rest.start % kCacheBlockBytes));
  Append(read, Buffer::CopyOf(block.substr(0, read.rest.end - read.rest.start)));
}

uint64_t ExpectedLength(const CachedFile& file, uint64_t number) {
  if (!file.info.size) return number == 0 ? kUsualImageBytes : kCacheBlockBytes;
  return std::min(kCacheBlockBytes, *file.info.size - number * kCacheBlockBytes);
}

// The number after that of the last block to fetch for the read. Without a size, it goes at most
// twice as far as the file is known to.
uint64_t EndBlock(const CachedRead& read) {
  const uint64_t known = read.file->info.size.value_or(2 * read.rest.start + 1);
  const uint64_t end = std::min(std::max(read.rest.end, read.ahead_until), known);
  return (end - 1) / kCacheBlockBytes + 1;
}

std::vector<ByteRange> RangesOfBlocks(const std::set<uint64_t>& blocks) {
  std::vector<ByteRange> ranges;
  for (const uint64_t number : blocks) {
    const uint64_t start = number * kCacheBlockBytes;
    if (ranges.empty() || ranges.back().end != start ||
        start - ranges.back().start >= kRequestBytesMax) {
      ranges.push_back({start, start});
    }
    ranges.back().end += kCacheBlockBytes;
  }
  return ranges;
}

}  // namespace

StatusOr<Buffer> CachedRead::Join() const {
  if (parts.size() == 1) return parts[0];
  size_t size = 0;
  for (const Buffer& part : parts) size += part.size();
  HR_ASSIGN_OR_RETURN(Buffer joined, HeapAllocator().Allocate(size));
  size = 0;
  for (const Buffer& part : parts) {
    CopyBytes(part.view(), joined.data() + size);
    size += part.size();
  }
  return joined;
}

Status BlockFetcher::Serve(std::span<CachedRead> reads) {
  for (CachedRead& read : reads) {
    read.rest.end = std::min(read.rest.end, read.file->info.size.value_or(kFileEnd));
  }
  while (!stop_.stop_requested()) {
    std::vector<CachedRead*> missing;
    std::set<CachedFile*> unexamined;
    for (CachedRead& read : reads) {
      HR_RETURN_IF_ERROR(Advance(read).status());
      if (read.is_done()) continue;
      missing.push_back(&read);
      if (!read.file->has_ranges) unexamined.insert(read.file);
    }
    if (missing.empty()) return {};
    if (!unexamined.empty()) {
      HR_RETURN_IF_ERROR(examine_(std::vector(unexamined.begin(), unexamined.end())));
    }
    HR_ASSIGN_OR_RETURN(const bool has_advanced, Fetch(missing));
    if (!has_advanced) HR_RETURN_IF_ERROR(Pause());
  }
  return Error(StatusCode::kCancelled, "cancelled");
}

StatusOr<bool> BlockFetcher::Advance(CachedRead& read) {
  const size_t count = read.parts.size();
  while (!read.is_done()) {
    const uint64_t base = read.block() * kCacheBlockBytes;
    HR_ASSIGN_OR_RETURN(std::optional<Buffer> bytes,
                        cache_.Read(read.file->key.Block(read.block()), read.rest.start - base,
                                    read.rest.end - base, stop_));
    if (!bytes) break;
    Append(read, *std::move(bytes));
  }
  return read.parts.size() > count;
}

StatusOr<bool> BlockFetcher::Fetch(std::span<CachedRead* const> missing) {
  Orders orders;
  bool has_advanced = false;
  std::set<const CachedFile*> whole_files;
  for (CachedRead* read : missing) {
    if (*read->file->has_ranges || !whole_files.insert(read->file).second) continue;
    HR_ASSIGN_OR_RETURN(const bool is_ours, FetchWhole(*read, missing, orders));
    has_advanced |= is_ours;
  }
  HR_ASSIGN_OR_RETURN(CacheLedger claims, cache_.OpenLedger());
  uint64_t ordered_bytes = 0;
  for (CachedRead* read : missing) {
    if (!*read->file->has_ranges) continue;
    HR_ASSIGN_OR_RETURN(const bool is_ours, OrderBlocks(*read, claims, orders, ordered_bytes));
    has_advanced |= is_ours;
    const auto order = orders.find(read->file);
    if (order != orders.end() && order->second.blocks.contains(read->block())) {
      order->second.readers.push_back(read);
    }
  }
  HR_RETURN_IF_ERROR(Deliver(orders));
  return has_advanced;
}

StatusOr<bool> BlockFetcher::OrderBlocks(CachedRead& read, CacheLedger& claims, Orders& orders,
                                         uint64_t& ordered_bytes) {
  const uint64_t first = read.block();
  const uint64_t end = EndBlock(read);
  for (uint64_t number = first; number < end && ordered_bytes < kRoundBytesMax; ++number) {
    if (orders.contains(read.file) && orders[read.file].blocks.contains(number)) continue;
    const BlockKey key = read.file->key.Block(number);
    HR_ASSIGN_OR_RETURN(const bool is_claimed, Claim(claims, key));
    if (!is_claimed) return number > first;
    // Whoever had the claim before may have stored the block.
    HR_ASSIGN_OR_RETURN(const auto stored, cache_.Read(key, 0, kCacheBlockBytes, stop_));
    const uint64_t bytes = DiskCache::BytesFor(ExpectedLength(*read.file, number));
    bool has_room = false;
    if (!stored) {
      HR_ASSIGN_OR_RETURN(has_room, cache_.MakeRoom(key, ordered_bytes + bytes, stop_));
    }
    if (has_room) {
      orders[read.file].blocks.insert(number);
      ordered_bytes += bytes;
      continue;
    }
    claims.Unclaim(key.name.low);
    if (number > first) break;
    if (stored) {
      AppendFromBlock(read, stored->view());
    } else if (read.may_decline) {
      read.is_declined = true;
    } else {
      orders[read.file].uncached.push_back(&read);
    }
    break;
  }
  return true;
}

Status BlockFetcher::Deliver(Orders& orders) {
  if (orders.empty()) return {};
  std::vector<std::vector<ByteRange>> ranges;
  std::vector<UrlReader::Request> requests;
  for (auto& [file, order] : orders) {
    std::vector<ByteRange>& own = ranges.emplace_back(RangesOfBlocks(order.blocks));
    for (const CachedRead* read : order.uncached) own.push_back(read->rest);
    requests.push_back({&file->info, own});
  }
  HR_ASSIGN_OR_RETURN(const std::vector<Buffer> fetched, storage_.Read(requests, stop_));
  auto next = fetched.begin();
  for (auto& [file, order] : orders) {
    for (const auto [start, end] : RangesOfBlocks(order.blocks)) {
      const Buffer& run = *next++;
      // The first short block is the file's last.
      for (uint64_t at = 0; at < end - start && at <= run.size(); at += kCacheBlockBytes) {
        const uint64_t number = (start + at) / kCacheBlockBytes;
        const std::string_view block = run.view().substr(at, kCacheBlockBytes);
        HR_RETURN_IF_ERROR(cache_.Put(file->key.Block(number), block, stop_).status());
        for (CachedRead* read : order.readers) {
          if (!read->is_done() && read->block() == number) AppendFromBlock(*read, block);
        }
      }
    }
    for (CachedRead* read : order.uncached) {
      read->parts.push_back(*next++);
      read->rest.start = read->rest.end;
    }
  }
  return {};
}

StatusOr<bool> BlockFetcher::FetchWhole(CachedRead& first, std::span<CachedRead* const> missing,
                                        Orders& orders) {
  CachedFile& file = *first.file;
  HR_ASSIGN_OR_RETURN(CacheLedger claims, cache_.OpenLedger());
  HR_ASSIGN_OR_RETURN(const bool is_claimed, Claim(claims, file.key.Block(kWholeFile)));
  if (!is_claimed) return false;
  HR_ASSIGN_OR_RETURN(const bool was_stored, Advance(first));
  if (was_stored) return true;
  std::vector<CachedRead*> reads;
  std::ranges::copy_if(missing, std::back_inserter(reads),
                       [&](const CachedRead* read) { return read->file == &file; });
  bool has_room = true;
  if (file.key.kind == BlockKind::kRemote) {
    const uint64_t bytes = DiskCache::BytesFor(ExpectedLength(file, first.block()));
    HR_ASSIGN_OR_RETURN(has_room, cache_.MakeRoom(file.key.Block(first.block()), bytes, stop_));
  }
  if (has_room) {
    HR_RETURN_IF_ERROR(Download(file, reads));
  } else if (first.may_decline) {
    first.is_declined = true;
  } else {
    orders[&file].uncached = std::move(reads);
  }
  return true;
}

Status BlockFetcher::Download(CachedFile& file, std::span<CachedRead* const> reads) {
  HR_ASSIGN_OR_RETURN(const UrlReader::Chunks chunks,
                      storage_.Stream(file.info, {0, kFileEnd}, kCacheBlockBytes, stop_));
  std::string block;
  Buffer chunk;
  for (uint64_t number = 0;; ++number) {
    block.clear();
    while (block.size() < kCacheBlockBytes) {
      if (stop_.stop_requested()) return Error(StatusCode::kCancelled, "cancelled");
      if (chunk.size() == 0) {
        HR_ASSIGN_OR_RETURN(const std::optional<Buffer> next, chunks());
        if (!next) break;
        chunk = *next;
      }
      const size_t count = std::min(chunk.size(), kCacheBlockBytes - block.size());
      block.append(chunk.data(), count);
      chunk = chunk.Slice(count, chunk.size() - count);
    }
    const bool is_last = block.size() < kCacheBlockBytes;
    HR_ASSIGN_OR_RETURN(const bool is_kept, Keep(file, number, block));
    for (CachedRead* read : reads) {
      if (!read->is_done() && read->block() == number) AppendFromBlock(*read, block);
      if (is_last) read->rest.end = read->rest.start;
    }
    if (is_last || (!is_kept && std::ranges::all_of(reads, &CachedRead::is_done))) return {};
  }
}

StatusOr<bool> BlockFetcher::Keep(const CachedFile& file, uint64_t number, std::string_view block) {
  const BlockKey key = file.key.Block(number);
  HR_ASSIGN_OR_RETURN(const auto stored, cache_.Read(key, 0, kCacheBlockBytes, stop_));
  if (stored) return true;
  StatusOr<bool> is_kept = cache_.Put(key, block, stop_);
  if (key.kind == BlockKind::kRemote) return is_kept;
  HR_RETURN_IF_ERROR(WithContext(is_kept.status(), "unpacking " + RedactUrl(file.info.path)));
  if (!*is_kept) return DoesNotFit(file);
  return true;
}

StatusOr<bool> BlockFetcher::Claim(CacheLedger& claims, const BlockKey& key) const {
  HR_ASSIGN_OR_RETURN(const bool is_claimed, claims.TryClaim(key.name.low));
  return is_claimed || ignores_claims_;
}

Status BlockFetcher::Pause() {
  HR_ASSIGN_OR_RETURN(const CacheLedger ledger, cache_.OpenLedger());
  const uint64_t stores = ledger.Read().value_or(CacheLedger::Totals()).stores;
  if (std::exchange(stores_, stores) != stores) stored_at_ = Clock::now();
  ignores_claims_ = Clock::now() - stored_at_ > kClaimWaitTimeMax;
  std::this_thread::sleep_for(kClaimPollTime);
  return {};
}

// Unpacking a file again for each of its samples would take for ever.
Status BlockFetcher::DoesNotFit(const CachedFile& file) const {
  HR_ASSIGN_OR_RETURN(const uint64_t limit, cache_.Limit());
  return Error(StatusCode::kResourceExhausted, RedactUrl(file.info.path),
               " cannot be unpacked, since the files in use would take more than the ", limit,
               " bytes that the cache in ", cache_.options().folder, " may hold; ",
               kHowToEnlargeCache);
}

}  // namespace headrace
