// The file is an SQLite database, described in docs/formats.md.
//
// It uses a rollback journal, not a write-ahead log: SQLite takes damage in such a log for its end,
// which would silently undo what had been synced.
#include "headrace/journal/sqlite_journal.h"

#include <fcntl.h>
#include <sqlite3.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstring>
#include <filesystem>

#include "headrace/base/atomic_file.h"

namespace headrace {
namespace {

constexpr int64_t kApplicationId = 0x48524a4c;  // "HRJL"

struct Finalize {
  void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
};
using Statement = std::unique_ptr<sqlite3_stmt, Finalize>;

// Each covers all records so far, so one that is missing or out of place shows too.
int64_t Checksum(const std::string& record, int64_t previous) {
  return static_cast<int64_t>(XXH3_64bits_withSeed(record.data(), record.size(), previous));
}

class SqliteJournal final : public Journal {
 public:
  SqliteJournal(std::string path, FileDescriptor lock)
      : path_(std::move(path)), lock_(std::move(lock)) {}
  ~SqliteJournal() override { sqlite3_close(database_); }

  // Gives the version of the file.
  StatusOr<int> Open(int version) {
    version_ = version;
    if (sqlite3_open(path_.c_str(), &database_) != SQLITE_OK) return Failure("open");
    HR_RETURN_IF_ERROR(Run("open",
                           "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = PERSIST;"
                           "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 1048576"));
    HR_ASSIGN_OR_RETURN(const int64_t tables, Number("SELECT count(*) FROM sqlite_schema"));
    if (tables == 0) {
      HR_RETURN_IF_ERROR(
          Run("write", absl::StrCat("BEGIN; PRAGMA application_id = ", kApplicationId,
                                    "; PRAGMA user_version = ", version,
                                    "; CREATE TABLE records (number INTEGER PRIMARY KEY, record "
                                    "BLOB NOT NULL, checksum INTEGER NOT NULL); COMMIT")));
      return version;
    }
    HR_ASSIGN_OR_RETURN(const int64_t application, Number("PRAGMA application_id"));
    if (application != kApplicationId) return Damaged("it is another program's database");
    HR_ASSIGN_OR_RETURN(const int64_t found, Number("PRAGMA user_version"));
    if (found > version) {
      return Error(StatusCode::kFailedPrecondition, Name(), " has format version ", found,
                   ", and this Headrace reads up to ", version, "; use a newer one");
    }
    HR_ASSIGN_OR_RETURN(const int64_t faults, Number("SELECT count(*) FROM pragma_quick_check "
                                                     "WHERE quick_check != 'ok'"));
    if (faults > 0) return Damaged("SQLite's check fails");
    HR_ASSIGN_OR_RETURN(checksum_, Number("SELECT coalesce((SELECT checksum FROM records ORDER BY "
                                          "number DESC LIMIT 1), 0)"));
    return static_cast<int>(found);
  }

  std::string Name() const override { return "the journal " + path_; }

  StatusOr<Records> Read() override {
    HR_ASSIGN_OR_RETURN(const Statement select,
                        Prepare("read", "SELECT record, checksum FROM records ORDER BY number"));
    Records records;
    int64_t checksum = 0;
    int result = 0;
    while ((result = sqlite3_step(select.get())) == SQLITE_ROW) {
      const auto* bytes = static_cast<const char*>(sqlite3_column_blob(select.get(), 0));
      records.emplace_back(bytes, bytes + sqlite3_column_bytes(select.get(), 0));
      checksum = Checksum(records.back(), checksum);
      if (checksum != sqlite3_column_int64(select.get(), 1)) {
        return Damaged(absl::StrCat("record ", records.size(), " has a wrong checksum"));
      }
    }
    if (result != SQLITE_DONE) return Failure("read");
    return records;
  }

  Status Append(const Records& records) override { return Write("BEGIN", checksum_, records); }
  Status Replace(const Records& records) override {
    const std::string begin =
        absl::StrCat("BEGIN; PRAGMA user_version = ", version_, "; DELETE FROM records");
    return Write(begin.c_str(), 0, records);
  }

 private:
  Status Write(const char* begin, int64_t checksum, const Records& records) {
    // After a failed sync, nothing says what the disk holds.
    HR_RETURN_IF_ERROR(write_failure_);
    write_failure_ = [&]() -> Status {
      HR_RETURN_IF_ERROR(Run("write", begin));
      HR_ASSIGN_OR_RETURN(const Statement insert,
                          Prepare("write", "INSERT INTO records (record, checksum) VALUES (?, ?)"));
      for (const std::string& record : records) {
        checksum = Checksum(record, checksum);
        sqlite3_reset(insert.get());
        const bool written = sqlite3_bind_blob64(insert.get(), 1, record.data(), record.size(),
                                                 nullptr) == SQLITE_OK &&
                             sqlite3_bind_int64(insert.get(), 2, checksum) == SQLITE_OK &&
                             sqlite3_step(insert.get()) == SQLITE_DONE;
        if (!written) return Failure("write");
      }
      checksum_ = checksum;
      return Run("write", "COMMIT");
    }();
    return write_failure_;
  }

  Status Run(const char* verb, const std::string& sql) {
    const int result = sqlite3_exec(database_, sql.c_str(), nullptr, nullptr, nullptr);
    return result == SQLITE_OK ? Status() : Failure(verb);
  }

  StatusOr<Statement> Prepare(const char* verb, const char* sql) {
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_prepare_v2(database_, sql, -1, &statement, nullptr) != SQLITE_OK) {
      return Failure(verb);
    }
    return Statement(statement);
  }

  StatusOr<int64_t> Number(const char* sql) {
    HR_ASSIGN_OR_RETURN(const Statement query, Prepare("read", sql));
    if (sqlite3_step(query.get()) != SQLITE_ROW) return Failure("read");
    return sqlite3_column_int64(query.get(), 0);
  }

  Status Damaged(const std::string& how) const {
    return DataError(Name(), " is damaged: ", how,
                     ". Move it away to start afresh; the jobs in it must then start again");
  }

  Status Failure(const char* verb) const {
    const int code = sqlite3_errcode(database_);
    const std::string reason = sqlite3_errmsg(database_);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
      return Damaged(reason);
    }
    const int number = sqlite3_system_errno(database_);
    const bool from_system = number != 0 && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN);
    return Error(StatusCode::kFailedPrecondition, "cannot ", verb, " ", Name(), ": ", reason,
                 from_system ? absl::StrCat(" (", std::strerror(number), ")") : "");
  }

  std::string path_;
  FileDescriptor lock_;
  sqlite3* database_ = nullptr;
  int64_t checksum_ = 0;  // Of the last record.
  int version_ = 0;
  Status write_failure_;
};

StatusOr<FileDescriptor> OpenPrivate(const std::string& path) {
  FileDescriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) return SystemError(errno, "cannot open " + path);
  return file;
}

// The kernel drops the lock with its process, so a crash leaves no stale one.
StatusOr<FileDescriptor> Lock(const std::string& path, const std::string& refusal) {
  HR_ASSIGN_OR_RETURN(FileDescriptor file, OpenPrivate(path));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno != EWOULDBLOCK) return SystemError(errno, "cannot lock " + path);
  return Error(StatusCode::kFailedPrecondition, refusal);
}

}  // namespace

StatusOr<LockedJournalPath> LockedJournalPath::Acquire(const std::string& folder,
                                                       const std::string& kind) {
  std::error_code error;
  // An absolute path is never taken for a URI.
  const std::string stem = std::filesystem::absolute(folder, error) / kind;
  if (error) return SystemError(error.value(), "cannot find the folder " + folder);
  // SQLite syncs the folder that its files are in, but not that folder's own name.
  HR_RETURN_IF_ERROR(MakeFoldersFor(stem));
  HR_ASSIGN_OR_RETURN(FileDescriptor lock,
                      Lock(stem + ".lock", absl::StrCat("another ", kind, " is using ", folder)));
  return LockedJournalPath{stem + ".journal", std::move(lock)};
}

StatusOr<JournalFile> OpenJournalFile(const std::string& path, int version, FileDescriptor lock) {
  // SQLite would let everyone read it. Its rollback journal takes the same mode.
  HR_RETURN_IF_ERROR(OpenPrivate(path).status());
  auto journal = std::make_unique<SqliteJournal>(path, std::move(lock));
  HR_ASSIGN_OR_RETURN(const int found, journal->Open(version));
  return JournalFile{std::move(journal), found};
}

Status RemoveRollbackFile(const std::string& path) {
  const std::string rollback = path + "-journal";
  if (::unlink(rollback.c_str()) == 0 || errno == ENOENT) return {};
  return SystemError(errno, "cannot remove " + rollback);
}

StatusOr<std::unique_ptr<Journal>> OpenJournal(const std::string& folder, const std::string& kind,
                                               int version) {
  HR_ASSIGN_OR_RETURN(LockedJournalPath locked, LockedJournalPath::Acquire(folder, kind));
  HR_ASSIGN_OR_RETURN(JournalFile file,
                      OpenJournalFile(locked.path, version, std::move(locked.lock)));
  return std::move(file.journal);
}

}  // namespace headrace
