#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "headrace/io/file.h"
#include "headrace/proto/pipeline.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

// Describes a pipeline of native stages, for a Loader. Each call means what its namesake does in
// docs/pipelines.md, and gives a new dataset. Loader::Open reports a bad argument.
class Dataset {
 public:
  using Remainder = v1::Stage::Batch::Remainder;

  // The integers from zero to below `count`.
  static Dataset Range(uint64_t count);
  // The rows of a tensor, or of a nest of tensors. Their bytes must not change afterwards.
  static Dataset FromArrays(Element arrays);
  // {"image": bytes, "label": int64} for each of `names`, which are paths below `root`.
  static Dataset ImageFiles(const std::string& root, std::vector<std::string> names,
                            const std::vector<int64_t>& labels);
  // The records of local files. `index` is as in docs/files.md. Loader::Open builds the indexes, or
  // else cuts large files into splits, either of which may take a scan.
  static Dataset Files(std::vector<std::string> paths, v1::Format format,
                       std::optional<bool> index = std::nullopt);

  Dataset Shuffle(uint64_t window = 10'000, uint64_t window_bytes = uint64_t{64} << 20) const;
  Dataset Take(uint64_t count) const;
  // Two parts with no sample in common. The second has `fraction` of them.
  std::pair<Dataset, Dataset> Split(double fraction, uint64_t seed = 0) const;
  Dataset Batch(uint64_t size, Remainder remainder = v1::Stage::Batch::KEEP) const;

  // `field` is a dict's key. Empty: the sample itself is the image.
  Dataset DecodeImage(const std::string& field, int channels = 3) const;
  Dataset Resize(const std::string& field, int height, int width) const;
  Dataset RandomResizedCrop(const std::string& field, int height, int width) const;
  Dataset RandomFlip(const std::string& field, double probability = 0.5) const;

  // Any stage of proto/pipeline.proto that calls no Python function.
  Dataset Then(v1::Stage stage) const;

 private:
  friend class Loader;

  Dataset() = default;
  explicit Dataset(Status failure) : status_(std::move(failure)) {}
  // The ways to read files. A state continues in the one that it is of.
  enum class Form { kOwn, kSplits, kWholeFiles };
  StatusOr<Dataset> Settled(Form form, const std::string& cache_folder) const;
  Dataset ThenImage(const std::string& field, v1::ImageStage image) const;

  Status status_;
  v1::Pipeline pipeline_;
  std::vector<Element> constants_;
  std::vector<FileInfo> files_;  // Until it is settled.
  std::optional<bool> index_;
};

}  // namespace headrace
