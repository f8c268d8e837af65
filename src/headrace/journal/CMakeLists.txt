headrace_library(journal
  SOURCES committer.cc sqlite_journal.cc
  DEPENDS headrace_base PkgConfig::SQLITE PkgConfig::XXHASH
  TESTS journal_test.cc)
