#include "headrace/service/constants/layout.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>
#include <climits>
#include <cstring>

#include "headrace/base/file_descriptor.h"
#include "headrace/io/mapped_files.h"
#include "headrace/pipeline/sample.h"
#include "headrace/proto/data.pb.h"
#include "headrace/tensor/codec.h"

namespace headrace::service {
namespace {

using Part = v1::ConstantLayout::Part;

constexpr size_t kSampleBytes = 32 << 10;

Status Malformed() { return InvalidArgument("a job's constant is malformed"); }

size_t PaddingAfter(size_t size) { return -size % Buffer::kAlignment; }

uint64_t SampleOf(std::string_view bytes) {
  const size_t size = std::min(bytes.size(), kSampleBytes);
  return XXH3_64bits_withSeed(bytes.data(), size, XXH3_64bits(bytes.end() - size, size));
}

Status Unseen(const Part& part, std::string_view why) {
  return AsWorkerFault(Error(
      StatusCode::kNotFound, "the memory map of ", part.path(), " is opened by its path, but ",
      Piece(why), "; put the file there, or load the array into memory with np.array()"));
}

StatusOr<Buffer> MapPart(const Part& part) {
  const FileDescriptor file(::open(part.path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts{};
  if (!file.valid() || ::fstat(file.get(), &facts) != 0) {
    return Unseen(part, Message(SystemError(errno, "that fails here")));
  }
  const auto size = static_cast<uint64_t>(facts.st_size);
  if (part.offset() > size || part.size() > size - part.offset()) {
    return Unseen(part, "it is shorter here");
  }
  HR_ASSIGN_OR_RETURN(Buffer bytes, MapPrivately(file.get(), part.offset(), part.size()));
  // Only a copy's contents are compared: the trainer may write to its own file at any time.
  if (facts.st_ino != part.inode() && SampleOf(bytes.view()) != part.sample()) {
    return Unseen(part, "it has other contents here");
  }
  return bytes;
}

}  // namespace

StatusOr<Buffer> MapPrivately(int file, uint64_t offset, size_t size) {
  const size_t lead = offset % ::sysconf(_SC_PAGESIZE);
  void* start = ::mmap(nullptr, lead + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                       file, static_cast<off_t>(offset - lead));
  if (start == MAP_FAILED) return SystemError(errno, "mapping a job's data");
  std::shared_ptr<void> owner(start, [length = lead + size](void* at) { ::munmap(at, length); });
  return Buffer(std::move(owner), static_cast<char*>(start) + lead, size);
}

StatusOr<std::vector<Buffer>> LayOut(const Element& value) {
  const MappedFiles files;
  v1::ConstantLayout layout;
  std::vector<Buffer> contents(1);
  for (Buffer& bytes : Encode("", std::span(&value, 1))) {
    Part& part = *layout.add_parts();
    part.set_size(bytes.size());
    const std::optional<MappedFiles::Place> place = files.Find(bytes.view());
    if (!place) {
      contents.push_back(std::move(bytes));
      continue;
    }
    struct stat facts{};
    if (::stat(place->path.c_str(), &facts) != 0) return SystemError(errno, place->path);
    part.set_path(place->path);
    part.set_offset(place->offset);
    part.set_inode(facts.st_ino);
    part.set_changed_ns(facts.st_mtim.tv_sec * 1'000'000'000 + facts.st_mtim.tv_nsec);
    part.set_sample(SampleOf(bytes.view()));
  }
  const uint64_t size = layout.ByteSizeLong();
  contents[0] = Buffer::Adopt(std::string(reinterpret_cast<const char*>(&size), sizeof size) +
                              layout.SerializeAsString());
  const Buffer zeros = Buffer::Adopt(std::string(Buffer::kAlignment, '\0'));
  std::vector<Buffer> buffers;
  for (const Buffer& bytes : contents) {
    buffers.insert(buffers.end(), {bytes, zeros.Slice(0, PaddingAfter(bytes.size()))});
  }
  return buffers;
}

StatusOr<Element> ReadLayout(const Buffer& bytes) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size) return Malformed();
  std::memcpy(&size, bytes.data(), sizeof size);
  v1::ConstantLayout layout;
  if (size > std::min<size_t>(INT_MAX, bytes.size() - sizeof size) ||
      !layout.ParseFromArray(bytes.data() + sizeof size, static_cast<int>(size))) {
    return Malformed();
  }
  size_t end = sizeof size + size;
  std::vector<Buffer> parts;
  for (const Part& part : layout.parts()) {
    if (!part.path().empty()) {
      HR_ASSIGN_OR_RETURN(parts.emplace_back(), MapPart(part));
      continue;
    }
    end += PaddingAfter(end);
    if (end > bytes.size() || part.size() > bytes.size() - end) return Malformed();
    parts.push_back(bytes.Slice(std::exchange(end, end + part.size()), part.size()));
  }
  HR_ASSIGN_OR_RETURN(Decoded decoded, Decode(parts));
  if (decoded.elements.size() != 1) return Malformed();
  return std::move(decoded.elements[0]);
}

}  // namespace headrace::service
