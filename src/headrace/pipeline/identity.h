// Tells whether two jobs have the same data: by the arrays themselves, by the versions that storage
// gives to URLs, and by a sample of the contents of local files. Times of change do not count,
// since they differ between copies. Loader states hold an identity, so these rules are part of
// their format.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "headrace/proto/bookmark.pb.h"
#include "headrace/proto/pipeline.pb.h"
#include "headrace/tensor/element.h"

namespace headrace {

inline constexpr uint64_t kSampledMax = 2048;

// Which of `count` files or items are sampled: all, or kSampledMax from the first to the last.
std::vector<uint64_t> SampledNumbers(uint64_t count);

// For a source's `identify`: adds a sample of its local files, whose paths are `root` + a name.
void AddSampledFiles(v1::Source& source, const std::string& root,
                     std::span<const std::string> names);

// Likewise for URLs, with the versions that their storage gives. There may be millions, so each
// entry stands for a run of them.
void AddTaggedFiles(v1::Source& source, std::span<const std::string> names,
                    std::span<const std::string> tags);

// Whether Identify has anything to read.
bool HasDataToIdentify(const v1::Source& source);

// Reads 16 MiB of each source's local files, and notes what it has seen in the source's `versions`,
// against which workers check what they see. It blocks for as long as the storage does. From plan
// version 2 on, it reads at most 16 KiB of each file in a mix of more than 16 sources. Unless it is
// zero, `file_bytes_max` is a further limit for each file.
StatusOr<v1::DataIdentity> Identify(v1::Pipeline& pipeline, std::span<const Element> constants,
                                    bool has_plan_v1, uint64_t file_bytes_max = 0);

// That of one source by itself, such as an input, which Identify has been through. It reads
// nothing.
v1::DataIdentity IdentityOfSource(const v1::Source& source, std::span<const Element> constants);

// The most that Identify has read of one of the source's files. Given that as `file_bytes_max`, it
// finds the same identity for the source by itself.
uint64_t SampledBytesMax(const v1::Source& source);

// Fails, naming the files, unless `saved` is of the same data as `ours`, which is of `source`.
// If the data has `moved`, paths may differ, and so may versions, since copies get new ones.
Status CheckSameData(const v1::DataIdentity& saved, const v1::DataIdentity& ours,
                     const v1::Source& source, bool moved);

}  // namespace headrace
