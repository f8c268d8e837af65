// How one rank reads a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "headrace/proto/data.pb.h"
#include "headrace/service/peer_loader.h"

namespace headrace::service {

// What a rank gets in a last step that has fewer batches than there are ranks.
enum class LastStep {
  // A part of the last batches. See spread.h, also for batches that cannot be cut.
  kSpread,
  kPad,     // The step's first batch again, with no valid rows.
  kDrop,    // Nothing, and neither does any other rank.
  kUneven,  // Nothing.
};

// One rank's share of a stream: in step s, it gets batch s * world_size + rank.
struct RankShare {
  // This rank's index among a step's `batches`, if it gets one.
  std::optional<uint32_t> Pick(uint64_t batches) const {
    if (batches == 0 || (batches < world_size && last_step == LastStep::kDrop)) return std::nullopt;
    if (rank < batches) return rank;
    return last_step == LastStep::kUneven ? std::nullopt : std::optional<uint32_t>(0);
  }
  uint64_t Steps(uint64_t batches) const {
    return batches / world_size + (Pick(batches % world_size) ? 1 : 0);
  }

  uint32_t rank = 0;
  uint32_t world_size = 1;
  LastStep last_step = LastStep::kSpread;
};

// What the readers of a job know of each other.
enum class Group {
  kNone,
  kCoordinated,  // Each learns when another is gone.
  kConsumers,    // They divide an on-demand plan's splits between them.
};

// For a supplied source, which the PyTorch loader uses. Each sample names one of `count` pins
// (PyTorch's worker ids), and each of the job's processes serves one pin.
struct Pinning {
  enum class Kind {
    kPreferred,  // Other pins' processes take over while a pin's own are stuck.
    kStrict,     // They do not. With either kind, spare workers give a pin more processes.
    kSingle,     // A pin has one process, which gets its samples in order.
  };

  uint32_t count = 0;  // Zero: the job has one process on each worker, for any sample.
  Kind kind = Kind::kPreferred;
};

// For a job with ordered lanes whose ranks use each other's workers. See PeerRouter.
struct PeerOptions {
  PeerLoader self;         // The reader fills in the key.
  uint32_t processes = 1;  // How many the launcher has started.
};

struct ReadOptions {
  bool is_probe() const { return contents != v1::Open::DATA; }

  RankShare share;
  size_t memory_bytes = size_t{1} << 30;
  bool ordered = true;     // Otherwise, batches are handed out as they come.
  bool one_epoch = false;  // Epoch 0 is all that is read, so nothing later is prefetched.

  // These two are for Reader::StartProbe. With `steps_max`, no more steps than that are read from
  // where the reader resumes, and nothing of the next epoch.
  v1::Open::Contents contents = v1::Open::DATA;
  std::optional<uint64_t> steps_max;

  bool private_workers = false;  // This network's workers run no job but this reader's.
  std::optional<PeerOptions> peers;
  bool brings_workers = false;
  v1::Attach::Target target = v1::Attach::AUTO;

  Pinning pinning;

  Group group = Group::kNone;
  std::string group_key;
  uint64_t attempt = 0;
  std::string code;  // For a consumer: a digest of its functions. See v1::ConsumerInfo.

  // The reader fills in the host and the lanes, and mixes the pipeline into the family. The name
  // defaults to the job's, and the rank to `share.rank`.
  v1::ReaderLabel label;
};

}  // namespace headrace::service
