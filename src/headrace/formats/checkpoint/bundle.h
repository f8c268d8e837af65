// TensorFlow's checkpoints ("tensor bundles"): an index and data files that share a prefix.
// Every file is confined to a DataRoot, which must outlive the reader or writer.
#pragma once

#include <span>
#include <string>

#include "headrace/base/atomic_file.h"
#include "headrace/formats/checkpoint/bundle_index.h"
#include "headrace/io/data_root.h"
#include "headrace/io/regular_file.h"

namespace headrace::bundle {

// Writes a checkpoint of one shard. An earlier one stays whole until this one is, whenever the
// process dies. After an error, it can only be destroyed.
class Writer {
 public:
  static StatusOr<Writer> Create(const DataRoot& root, const std::string& prefix);

  // `type` is TensorFlow's number for the tensor's.
  Status Add(const std::string& name, int32_t type, const Tensor& tensor);
  // `tensor` is that slice of one with the shape `whole`.
  Status AddSlice(const std::string& name, int32_t type, const Tensor& tensor, const Shape& whole,
                  const Slice& slice);
  Status Finish();

 private:
  Writer(const DataRoot& root, std::string prefix, AtomicFile data)
      : root_(&root), prefix_(std::move(prefix)), data_file_(std::move(data)) {}

  const DataRoot* root_;
  std::string prefix_;
  AtomicFile data_file_;
  Index index_{.shards = 1};
  int64_t size_ = 0;
};

// Reads the checkpoint that was there when it was opened, even if that is replaced meanwhile. A
// missing file is NotFound, and a damaged one DataLoss.
class Reader {
 public:
  // It holds this many data files open. Reading a later one of a replaced checkpoint is Aborted.
  static constexpr int kHeldShardsMax = 256;

  static StatusOr<Reader> Open(const DataRoot& root, const std::string& prefix);

  // NotFound if there is none. It lasts as long as the reader.
  StatusOr<const Entry*> Find(const std::string& name) const;
  // One of the slices that the entry of `name` lists.
  StatusOr<const Entry*> FindSlice(const std::string& name, const Slice& slice) const;
  // For an entry without slices, whose type stands for `dtype`. ResourceExhausted if the tensor
  // would take more than `bytes_max`.
  StatusOr<Tensor> Read(const Entry& entry, DType dtype, size_t bytes_max,
                        Allocator& allocator = HeapAllocator()) const;

 private:
  Reader(const DataRoot& root, std::string prefix, RegularFile index_file, Index index)
      : root_(&root),
        prefix_(std::move(prefix)),
        index_file_(std::move(index_file)),
        index_(std::move(index)) {}

  StatusOr<RegularFile> OpenShard(int shard) const;

  const DataRoot* root_;
  std::string prefix_;
  RegularFile index_file_;
  Index index_;
  std::vector<StatusOr<RegularFile>> shards_;
};

struct MergeOptions {
  bool removes_folders = true;  // Those of the parts, if they are left empty.
  bool allows_missing = false;  // Parts, but not all of them.
};

// Makes one checkpoint of several, by moving their data files. Nothing moves unless all fit
// together. An earlier checkpoint at `prefix` stays whole, as for a Writer.
Status Merge(const DataRoot& root, std::span<const std::string> parts, const std::string& prefix,
             MergeOptions options = {});

}  // namespace headrace::bundle
