#include "headrace/service/worker/batch_cache.h"

namespace headrace::service {
namespace {

size_t ByteSize(const BatchCache::Entry& entry) {
  const size_t bookkeeping = sizeof entry + 3 * sizeof(BatchCache::Key);
  if (!entry) return bookkeeping;
  return bookkeeping + entry->output.value.ByteSize() + entry->after.size() * sizeof(uint64_t);
}

}  // namespace

const BatchCache::Entry* BatchCache::Find(const Key& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

void BatchCache::Add(const Key& key, const Entry& entry) {
  const size_t bytes = ByteSize(entry);
  if (bytes > bytes_max_ || !entries_.try_emplace(key, entry).second) return;
  by_age_.push_back(key);
  for (bytes_ += bytes; bytes_ > bytes_max_; by_age_.pop_front()) {
    bytes_ -= ByteSize(entries_.extract(by_age_.front()).mapped());
  }
}

void BatchCache::Forget(uint64_t job) {
  std::erase_if(by_age_, [&](const Key& key) {
    if (key.job == job) bytes_ -= ByteSize(entries_.extract(key).mapped());
    return key.job == job;
  });
}

}  // namespace headrace::service
