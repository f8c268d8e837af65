// A journal that only the holder of a token can read. docs/formats.md describes the records.
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "headrace/base/atomic_file.h"
#include "headrace/base/log.h"
#include "headrace/journal/journal.h"
#include "headrace/journal/sqlite_journal.h"

namespace headrace {
namespace {

constexpr int kClearVersion = 1;
constexpr size_t kTokenIdBytes = 8;
constexpr size_t kSaltBytes = 16;
constexpr size_t kKeyBytes = 32;
constexpr size_t kNonceBytes = 12;
constexpr size_t kTagBytes = 16;

using CipherContext = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

const unsigned char* In(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
unsigned char* Out(std::string& bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }
int Size(std::string_view bytes) { return static_cast<int>(bytes.size()); }

Status CipherFailure() { return Error(StatusCode::kInternal, "OpenSSL cannot encrypt a journal"); }

// HKDF with SHA-256.
StatusOr<std::string> Derive(std::string_view token, std::string_view salt,
                             std::string_view purpose, size_t size) {
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  std::string derived(size, '\0');
  const bool done = context && EVP_PKEY_derive_init(context.get()) == 1 &&
                    EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) == 1 &&
                    EVP_PKEY_CTX_set1_hkdf_key(context.get(), In(token), Size(token)) == 1 &&
                    EVP_PKEY_CTX_set1_hkdf_salt(context.get(), In(salt), Size(salt)) == 1 &&
                    EVP_PKEY_CTX_add1_hkdf_info(context.get(), In(purpose), Size(purpose)) == 1 &&
                    EVP_PKEY_derive(context.get(), Out(derived), &size) == 1;
  if (!done) return CipherFailure();
  return derived;
}

// Each record has a key and a nonce of its own, so there is no limit to their number.
StatusOr<CipherContext> StartCipher(std::string_view token, std::string_view salt, bool encrypts) {
  HR_ASSIGN_OR_RETURN(const std::string secret,
                      Derive(token, salt, "record", kKeyBytes + kNonceBytes));
  CipherContext context(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  if (!context || EVP_CipherInit_ex(context.get(), EVP_aes_256_gcm(), nullptr, In(secret),
                                    In(secret) + kKeyBytes, encrypts ? 1 : 0) != 1) {
    return CipherFailure();
  }
  return context;
}

StatusOr<std::string> Encrypt(std::string_view token, std::string_view record) {
  std::string stored(kSaltBytes + record.size() + kTagBytes, '\0');
  if (stored.size() > INT_MAX || RAND_bytes(Out(stored), kSaltBytes) != 1) return CipherFailure();
  HR_ASSIGN_OR_RETURN(const CipherContext context,
                      StartCipher(token, {stored.data(), kSaltBytes}, /*encrypts=*/true));
  unsigned char* body = Out(stored) + kSaltBytes;
  unsigned char* tag = body + record.size();
  int written = 0;
  const bool done =
      EVP_CipherUpdate(context.get(), body, &written, In(record), Size(record)) == 1 &&
      EVP_CipherFinal_ex(context.get(), tag, &written) == 1 &&
      EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1;
  if (!done) return CipherFailure();
  return stored;
}

StatusOr<std::string> Decrypt(std::string_view token, std::string_view stored) {
  if (stored.size() < kSaltBytes + kTagBytes) return DataError("it is too short");
  HR_ASSIGN_OR_RETURN(const CipherContext context,
                      StartCipher(token, stored.substr(0, kSaltBytes), /*encrypts=*/false));
  std::string record(stored.size() - kSaltBytes - kTagBytes, '\0');
  std::string tag(stored.substr(stored.size() - kTagBytes));
  int written = 0;
  const bool done =
      EVP_CipherUpdate(context.get(), Out(record), &written, In(stored) + kSaltBytes,
                       Size(record)) == 1 &&
      EVP_CIPHER_CTX_ctrl(context.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag.data()) == 1 &&
      EVP_CipherFinal_ex(context.get(), Out(record) + record.size(), &written) == 1;
  if (!done) return DataError("it fails authentication");
  return record;
}

// The file's first record is the id of the token.
class EncryptedJournal final : public Journal {
 public:
  EncryptedJournal(std::unique_ptr<Journal> file, std::string token, std::string token_id)
      : file_(std::move(file)), token_(std::move(token)), token_id_(std::move(token_id)) {}

  std::string Name() const override { return file_->Name(); }

  StatusOr<Records> Read() override {
    HR_ASSIGN_OR_RETURN(Records records, file_->Read());
    for (size_t i = 1; i < records.size(); ++i) {
      StatusOr<std::string> record = Decrypt(token_, records[i]);
      if (!record.ok()) {
        return WithContext(record.status(), absl::StrCat(Name(), " is damaged: record ", i + 1));
      }
      records[i] = *std::move(record);
    }
    if (!records.empty()) records.erase(records.begin());
    return records;
  }

  Status Append(const Records& records) override {
    HR_ASSIGN_OR_RETURN(const Records stored, AddEncrypted({}, records));
    return file_->Append(stored);
  }

  Status Replace(const Records& records) override {
    HR_ASSIGN_OR_RETURN(const Records stored, AddEncrypted({token_id_}, records));
    return file_->Replace(stored);
  }

 private:
  StatusOr<Records> AddEncrypted(Records stored, const Records& records) const {
    for (const std::string& record : records) {
      HR_ASSIGN_OR_RETURN(stored.emplace_back(), Encrypt(token_, record));
    }
    return stored;
  }

  std::unique_ptr<Journal> file_;
  std::string token_;
  std::string token_id_;
};

bool Exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

// Both must be closed.
Status MoveJournal(const std::string& from, const std::string& to) {
  HR_RETURN_IF_ERROR(RemoveRollbackFile(from));
  HR_RETURN_IF_ERROR(RemoveRollbackFile(to));
  if (std::rename(from.c_str(), to.c_str()) != 0) return SystemError(errno, "cannot move " + from);
  return SyncFolderOf(to);
}

// Into a new file, since SQLite leaves deleted records in its free pages.
Status Rewrite(const std::string& path, int version, const std::string& token,
               const std::string& token_id, const Records& records) {
  const std::string temp_path = path + ".tmp";
  ::unlink(temp_path.c_str());
  HR_RETURN_IF_ERROR(RemoveRollbackFile(temp_path));
  HR_ASSIGN_OR_RETURN(JournalFile file, OpenJournalFile(temp_path, version));
  HR_RETURN_IF_ERROR(EncryptedJournal(std::move(file.journal), token, token_id).Replace(records));
  return MoveJournal(temp_path, path);
}

Status SetAside(const std::string& path, const std::string& token_id) {
  const auto is_digit = [](char each) { return absl::ascii_isxdigit(each); };
  if (token_id.size() != 2 * kTokenIdBytes || !std::ranges::all_of(token_id, is_digit)) {
    return DataError("the journal ", path, " is damaged: it does not begin with a token's id");
  }
  const std::string aside = path + "." + token_id;
  HR_RETURN_IF_ERROR(MoveJournal(path, aside));
  Log(LogLevel::kWarning,
      absl::StrCat("the journal ", path, " was written under another token, so its datasets and ",
                   "jobs are not served. It is kept as ", aside, ": start with that token to have ",
                   "them back, or register the datasets again and delete it"));
  return {};
}

}  // namespace

StatusOr<std::unique_ptr<Journal>> OpenEncryptedJournal(
    const std::string& folder, const std::string& kind, int version, const std::string& token,
    const std::function<StatusOr<Records>(const Records&)>& upgrade) {
  HR_ASSIGN_OR_RETURN(LockedJournalPath locked, LockedJournalPath::Acquire(folder, kind));
  const std::string& path = locked.path;
  HR_ASSIGN_OR_RETURN(std::string token_id, Derive(token, "headrace journal", "id", kTokenIdBytes));
  token_id = absl::BytesToHexString(token_id);
  if (Exists(path)) {
    HR_ASSIGN_OR_RETURN(JournalFile file, OpenJournalFile(path, version));
    HR_ASSIGN_OR_RETURN(const Records records, file.journal->Read());
    const std::string name = std::exchange(file.journal, nullptr)->Name();
    if (file.version == kClearVersion) {
      const StatusOr<Records> upgraded = upgrade(records);
      HR_RETURN_IF_ERROR(WithContext(upgraded.status(), name + " is damaged"));
      HR_RETURN_IF_ERROR(Rewrite(path, version, token, token_id, *upgraded));
    } else if (records.empty() || records[0] != token_id) {
      HR_RETURN_IF_ERROR(records.empty() ? Rewrite(path, version, token, token_id, {})
                                         : SetAside(path, records[0]));
    }
  }
  if (!Exists(path)) {
    const std::string aside = path + "." + token_id;
    HR_RETURN_IF_ERROR(Exists(aside) ? MoveJournal(aside, path)
                                     : Rewrite(path, version, token, token_id, {}));
  }
  HR_ASSIGN_OR_RETURN(JournalFile file, OpenJournalFile(path, version, std::move(locked.lock)));
  return std::make_unique<EncryptedJournal>(std::move(file.journal), token, std::move(token_id));
}

}  // namespace headrace
