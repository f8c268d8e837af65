#include "headrace/compat/tf_data/gateway/catalog.h"

#include <algorithm>

namespace headrace::compat::tf_data {
namespace {

std::string RecordOf(const Dataset& dataset) {
  gateway::Record record;
  *record.mutable_dataset() = dataset.Store();
  return record.SerializeAsString();
}

const char* Difference(const stock_data::Metadata& one, const stock_data::Metadata& other) {
  if (one.cardinality() != other.cardinality()) return "cardinality";
  if (one.compression() != other.compression()) return "compression";
  // Protobuf serializes maps in any order, so the specs' bytes are compared as multisets.
  std::string first = one.element_spec();
  std::string second = other.element_spec();
  std::ranges::sort(first);
  std::ranges::sort(second);
  return first == second ? nullptr : "element spec";
}

}  // namespace

std::string Dropped(int64_t id) {
  gateway::Record record;
  record.set_dropped(id);
  return record.SerializeAsString();
}

StatusOr<std::string> Catalog::Register(Dataset dataset, TimePoint now) {
  if (const auto earlier = Find(dataset.record.name(), now); earlier.ok()) {
    const char* what = Difference((*earlier)->record.metadata(), dataset.record.metadata());
    if (!what) return dataset.record.name();
    return InvalidArgument("a dataset with another ", what, " has the id ",
                           Quoted(dataset.record.name()), " already; choose another id");
  }
  while (dataset.record.name().empty()) {
    const std::string name = absl::StrCat(context_.NewId());
    if (!ids_.contains(name)) dataset.record.set_name(name);
  }
  std::string name = dataset.record.name();
  HR_RETURN_IF_ERROR(Replace(std::move(dataset), now));
  return name;
}

Status Catalog::Replace(Dataset dataset, TimePoint now) {
  HR_RETURN_IF_ERROR(MakeRoom(dataset.ByteSize(), now));
  const auto named = ids_.find(dataset.record.name());
  const int64_t earlier = named == ids_.end() ? 0 : named->second;
  dataset.record.set_id(context_.NewId());
  if (context_.options.journals) context_.changes.journal.push_back(RecordOf(dataset));
  Restore(std::move(dataset), now);
  if (earlier != 0) DropIfUnreachable(earlier);
  return {};
}

StatusOr<const Dataset*> Catalog::Find(const std::string& name, TimePoint now) {
  const auto found = ids_.find(name);
  if (found == ids_.end()) {
    return Error(StatusCode::kNotFound, "no dataset has the id ", Quoted(name), "; register it",
                 context_.options.journals
                     ? ""
                     : " (a dispatcher without --state-dir forgets them when it restarts)");
  }
  Entry& entry = entries_.at(found->second);
  entry.used = now;
  return &entry.dataset;
}

const Dataset* Catalog::Hold(int64_t id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  ++found->second.holds;
  return &found->second.dataset;
}

void Catalog::Release(int64_t id, TimePoint now) {
  Entry& entry = entries_.at(id);
  entry.used = now;
  --entry.holds;
  DropIfUnreachable(id);
}

void Catalog::Restore(Dataset dataset, TimePoint now) {
  const int64_t id = dataset.record.id();
  const size_t bytes = dataset.ByteSize();
  ids_[dataset.record.name()] = id;
  bytes_ += bytes;
  entries_[id] = {.dataset = std::move(dataset), .bytes = bytes, .used = now};
}

void Catalog::Snapshot(Records& records) const {
  for (const auto& [id, entry] : entries_) records.push_back(RecordOf(entry.dataset));
}

Status Catalog::MakeRoom(size_t bytes, TimePoint now) {
  const auto is_full = [&] {
    return entries_.size() >= kDatasetsMax || bytes_ + bytes > kBytesMax;
  };
  for (auto next = entries_.begin(); next != entries_.end() && is_full();) {
    const auto& [id, entry] = *next++;
    const bool is_idle = entry.holds == 0 && now - entry.used > context_.options.job_timeout;
    if (is_idle && !entry.dataset.record.pinned()) Drop(id);
  }
  if (!is_full()) return {};
  return Error(StatusCode::kResourceExhausted, "the dispatcher holds ", entries_.size(),
               " datasets of ", bytes_ >> 20, " MiB, and its limits are ", kDatasetsMax, " and ",
               kBytesMax >> 20, " MiB; register each once, and keep the data in files");
}

void Catalog::DropIfUnreachable(int64_t id) {
  const Entry& entry = entries_.at(id);
  if (entry.holds == 0 && ids_.at(entry.dataset.record.name()) != id) Drop(id);
}

void Catalog::Drop(int64_t id) {
  const auto node = entries_.extract(id);
  bytes_ -= node.mapped().bytes;
  const auto named = ids_.find(node.mapped().dataset.record.name());
  if (named->second == id) ids_.erase(named);
  context_.changes.journal.push_back(Dropped(id));
}

}  // namespace headrace::compat::tf_data
