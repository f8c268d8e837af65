// Durable state, as a list of records that a state machine applies in order.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/base/status.h"

namespace headrace {

using Records = std::vector<std::string>;

// A file of records. Each change is atomic, and is synced when it returns OK. Not thread-safe.
class Journal {
 public:
  virtual ~Journal() = default;

  // For messages, for example "the journal /var/lib/headrace/dispatcher.journal".
  virtual std::string Name() const = 0;
  virtual StatusOr<Records> Read() = 0;
  virtual Status Append(const Records& records) = 0;
  virtual Status Replace(const Records& records) = 0;
};

// Opens or makes `folder`/`kind`.journal, and holds it against other processes until the result is
// destroyed. `version` is that of the records' format; a file of a later one is refused. One of
// an earlier version keeps that until Replace, which must come before any Append.
StatusOr<std::unique_ptr<Journal>> OpenJournal(const std::string& folder, const std::string& kind,
                                               int version);

// Like OpenJournal, but encrypted under `token` or a key derived from one. `version` is 2 or more.
//
// A file of version 1 is unencrypted. Its records go through `upgrade` into an encrypted file that
// replaces it. A file that was written under another token is renamed, with a warning, and is used
// again when the journal is next opened with that token.
StatusOr<std::unique_ptr<Journal>> OpenEncryptedJournal(
    const std::string& folder, const std::string& kind, int version, const std::string& token,
    const std::function<StatusOr<Records>(const Records&)>& upgrade);

}  // namespace headrace
