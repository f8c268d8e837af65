// Blocks of files on this host's disk, within a size limit. docs/cache.md describes the cache.
#pragma once

#include <atomic>
#include <ctime>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "headrace/io/cache_block.h"
#include "headrace/io/cache_ledger.h"
#include "headrace/io/cache_options.h"

namespace headrace {

inline constexpr char kHowToEnlargeCache[] =
    "raise cache_size= (on a worker, --cache-size), or choose a cache_dir= on a larger disk";

// Adds a file to the number that stands for a dataset in the cache, which starts at zero.
uint64_t AddToDataset(uint64_t dataset, std::string_view path);

// One dataset's use of a cache folder, which any number of processes share. Thread-safe. It touches
// the disk only once it is used, and from then on keeps others from evicting the dataset's blocks.
//
// A dataset that is larger than the cache keeps the blocks that came first: every epoch reads each
// block once, so no other choice would be found more often. It takes the room of datasets that
// nobody has open, least recently used first.
class DiskCache {
 public:
  // `dataset` is the same in all processes that read the same files. It does not name blocks, so
  // two datasets share those of the files that they have in common.
  DiskCache(CacheOptions options, uint64_t dataset)
      : options_(std::move(options)),
        folder_(absl::StrCat(options_.folder, "/blocks-v1-", ::geteuid())),
        dataset_(dataset) {}

  // What a block of `length` bytes counts towards the limit.
  static uint64_t BytesFor(uint64_t length);

  const CacheOptions& options() const { return options_; }

  // As ReadBlock, and also none if the block is missing.
  StatusOr<std::optional<Buffer>> Read(const BlockKey& key, uint64_t start, uint64_t end,
                                       const std::stop_token& stop);
  // Whether there is a block of that name, of any version and in any state.
  bool Exists(const BlockKey& key) const { return ::access(PathOf(key.name).c_str(), F_OK) == 0; }
  // For a block that Read did not find. Removes what is left of it, and evicts what it must for
  // `bytes`, as BytesFor counts them. False if that is not enough.
  StatusOr<bool> MakeRoom(const BlockKey& key, uint64_t bytes, const std::stop_token& stop);
  // Replaces any block of that name. False if the limit leaves no room. A full disk is an error.
  StatusOr<bool> Put(const BlockKey& key, std::string_view bytes, const std::stop_token& stop);

  // For claiming blocks, so that only one process fetches each.
  StatusOr<CacheLedger> OpenLedger() const;
  // In bytes.
  StatusOr<uint64_t> Limit() const;

 private:
  // How readily a block is evicted. Each kind of block may take the room of those up to some rank.
  enum class Rank {
    kUnused,    // Nobody has its dataset open. Any block may take its room.
    kRemote,    // It can be read from its storage instead.
    kLeftOver,  // Unpacked for this dataset in an earlier run, perhaps from a file since replaced.
    kUnpacked,  // It goes only if the limit has been lowered.
  };
  struct Candidate {
    Rank rank;
    int64_t used_ns;
    BlockName name;
    uint64_t bytes;
  };
  // The ledger, locked, and its totals.
  struct Account {
    CacheLedger ledger;
    CacheLedger::Totals totals;
  };
  using HeldDatasets = std::map<uint64_t, bool>;

  static Rank RankEvictedBy(BlockKind kind) {
    return kind == BlockKind::kRemote ? Rank::kUnused : Rank::kLeftOver;
  }
  Status Start(const std::stop_token& stop);
  StatusOr<Account> OpenAccount(const std::stop_token& stop);
  StatusOr<bool> Evict(Account& account, uint64_t bytes, Rank rank_max,
                       const std::stop_token& stop);
  // Counts the blocks anew, and finds the candidates for eviction.
  Status Scan(Account& account, const std::stop_token& stop);
  std::optional<Candidate> Assess(const Account& account, const BlockName& name,
                                  HeldDatasets& held);
  Status Remove(Account& account, const BlockName& name);
  StatusOr<FileDescriptor> Create(Account& account, const BlockKey& key, uint64_t stored_bytes);
  StatusOr<CacheLedger> OpenLedgerFile() const;
  uint64_t LimitWith(uint64_t used_bytes) const;
  std::string PathOf(const BlockName& name) const { return folder_ + "/" + name.Path(); }

  const CacheOptions options_;
  const std::string folder_;
  const uint64_t dataset_;

  std::mutex start_mutex_;  // Guards the next two until `has_started_` is set.
  std::optional<CacheLedger> holder_;
  int64_t started_ns_ = 0;
  std::atomic<bool> has_started_ = false;

  std::mutex eviction_mutex_;  // Taken after the ledger's lock. Guards all below.
  bool has_scanned_ = false;
  std::vector<Candidate> candidates_;  // The next one is last.
  std::set<uint64_t> open_datasets_;   // Those of others whose blocks were spared.
};

}  // namespace headrace
