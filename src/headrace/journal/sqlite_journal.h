// The parts of OpenJournal, for a journal that does more with its files.
#pragma once

#include "headrace/base/file_descriptor.h"
#include "headrace/journal/journal.h"

namespace headrace {

// The path of a journal's file, and a lock that keeps other processes from it.
struct LockedJournalPath {
  static StatusOr<LockedJournalPath> Acquire(const std::string& folder, const std::string& kind);

  std::string path;
  FileDescriptor lock;
};

struct JournalFile {
  std::unique_ptr<Journal> journal;
  int version = 0;
};

// Makes a file of `version` if there is none, and refuses one of a later version. The journal
// keeps `lock`, which may be none.
StatusOr<JournalFile> OpenJournalFile(const std::string& path, int version,
                                      FileDescriptor lock = FileDescriptor());

// SQLite's rollback file, which holds pages of earlier records. The journal must have been opened
// since any crash, and be closed.
Status RemoveRollbackFile(const std::string& path);

}  // namespace headrace
