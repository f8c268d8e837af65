#include "headrace/rpc/tls_session.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>
#include <cstring>
#include <string_view>

#include "headrace/rpc/handshake.h"
#include "headrace/rpc/openssl_use.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

// Our ALPN protocol, after its length byte. Host names have no slash, so this text cannot appear
// elsewhere in a client hello.
constexpr std::string_view kProtocolList = "\012headrace/1";
constexpr size_t kHeaderBytes = 5;
constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// TakeOutput runs under the stream's lock, so a large frame is encrypted this much at a time.
constexpr size_t kOutputBytes = 256 << 10;
// An upper bound on the headers and tags in kOutputBytes of output.
constexpr size_t kOverheadBytes = 1024;
constexpr std::string_view kBindingLabel = "EXPORTER-Channel-Binding";  // RFC 9266.

const unsigned char* ProtocolList() {
  return reinterpret_cast<const unsigned char*>(kProtocolList.data());
}

TlsSession::BioBuffers& BuffersOf(BIO* bio) {
  return *static_cast<TlsSession::BioBuffers*>(BIO_get_data(bio));
}

int ReadBio(BIO* bio, char* room, size_t room_bytes, size_t* size) {
  std::string_view& input = BuffersOf(bio).input;
  *size = input.copy(room, room_bytes);
  input.remove_prefix(*size);
  BIO_clear_retry_flags(bio);
  if (*size == 0) BIO_set_retry_read(bio);
  return *size > 0;
}

int WriteBio(BIO* bio, const char* bytes, size_t size, size_t* written) {
  BuffersOf(bio).output.append(bytes, size);
  *written = size;
  return 1;
}

long ControlBio(BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH; }

// OpenSSL's memory BIO would copy each byte once more in each direction.
BIO* NewBio(TlsSession::BioBuffers& buffers) {
  static BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "headrace");
    if (!made) return made;
    BIO_meth_set_read_ex(made, ReadBio);
    BIO_meth_set_write_ex(made, WriteBio);
    BIO_meth_set_ctrl(made, ControlBio);
    return made;
  }();
  BIO* bio = method ? BIO_new(method) : nullptr;
  if (!bio) return nullptr;
  BIO_set_data(bio, &buffers);
  BIO_set_init(bio, 1);
  return bio;
}

// Without the extended master secret, a relay could give two sessions of TLS 1.2 one value.
StatusOr<std::string> ExportBinding(SSL& ssl) {
  std::string value(32, '\0');
  if ((SSL_version(&ssl) < TLS1_3_VERSION && SSL_get_extms_support(&ssl) != 1) ||
      SSL_export_keying_material(&ssl, reinterpret_cast<unsigned char*>(value.data()), value.size(),
                                 kBindingLabel.data(), kBindingLabel.size(), nullptr, 0, 0) != 1) {
    return TlsMismatch("the other end has neither TLS 1.3 nor the extended master secret");
  }
  return value;
}

// Without an IPv6 address's brackets and zone.
std::string BareHost(std::string_view host) {
  if (host.starts_with('[')) host = host.substr(1, host.find_first_of("%]") - 1);
  return std::string(host);
}

bool Expect(SSL& ssl, const std::string& name) {
  X509_VERIFY_PARAM* check = SSL_get0_param(&ssl);
  if (X509_VERIFY_PARAM_set1_ip_asc(check, name.c_str()) == 1) return true;
  X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  return !name.empty() && name[0] != '.' &&
         X509_VERIFY_PARAM_set1_host(check, name.data(), name.size()) == 1 &&
         SSL_set_tlsext_host_name(&ssl, name.c_str()) == 1;
}

constexpr std::string_view kIdentity = "headrace";
// A pre-shared key is tied to one hash.
constexpr char kCiphers[] = "TLS_AES_128_GCM_SHA256";
constexpr std::array<unsigned char, 2> kCipherCode = {0x13, 0x01};

// OpenSSL takes a pre-shared key in the form of a session to resume.
int MakeSession(SSL* ssl, SSL_SESSION** made) {
  const auto* key = static_cast<const std::string*>(SSL_get_app_data(ssl));
  const SSL_CIPHER* cipher = SSL_CIPHER_find(ssl, kCipherCode.data());
  SSL_SESSION* session = SSL_SESSION_new();
  if (session && cipher && SSL_SESSION_set_cipher(session, cipher) == 1 &&
      SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1 &&
      SSL_SESSION_set1_master_key(session, reinterpret_cast<const unsigned char*>(key->data()),
                                  key->size()) == 1) {
    *made = session;
    return 1;
  }
  SSL_SESSION_free(session);
  return 0;
}

int OfferKey(SSL* ssl, const EVP_MD*, const unsigned char** identity, size_t* size,
             SSL_SESSION** session) {
  *identity = reinterpret_cast<const unsigned char*>(kIdentity.data());
  *size = kIdentity.size();
  return MakeSession(ssl, session);
}

int FindKey(SSL* ssl, const unsigned char*, size_t, SSL_SESSION** session) {
  return MakeSession(ssl, session);
}

SSL_CTX* MakeContext() {
  SSL_CTX* context = SSL_CTX_new(TLS_method());
  if (!context || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, kCiphers) != 1) {
    SSL_CTX_free(context);
    return nullptr;
  }
  // With an ephemeral key exchange, a leaked token does not decrypt recorded traffic.
  SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_psk_use_session_callback(context, OfferKey);
  SSL_CTX_set_psk_find_session_callback(context, FindKey);
  SSL_CTX_set_alpn_select_cb(context, TlsSession::ChooseProtocol, nullptr);
  return context;
}

// For both ends of a session with the token's key. Null if OpenSSL cannot start.
SSL_CTX* SharedKeyContext() {
  static SSL_CTX* const context = MakeContext();
  return context;
}

}  // namespace

bool TlsSession::IsWholeHello(std::string_view bytes) {
  const auto byte = [&](size_t i) -> size_t { return static_cast<uint8_t>(bytes[i]); };
  return bytes.size() >= kHeaderBytes && bytes.size() >= kHeaderBytes + (byte(3) << 8) + byte(4);
}

bool TlsSession::IsOurHello(std::string_view bytes) {
  return bytes.find(kProtocolList) != std::string_view::npos;
}

int TlsSession::ChooseProtocol(SSL*, const unsigned char** chosen, unsigned char* size,
                               const unsigned char*, unsigned, void*) {
  *chosen = ProtocolList() + 1;
  *size = kProtocolList.size() - 1;
  return SSL_TLSEXT_ERR_OK;
}

TlsSession::TlsSession(const Tls& tls) {
  const OpenSslUse use;
  failure_ = use.status().ok() ? Open(tls.context(), /*is_caller=*/false) : use.status();
  if (failure_.ok() && tls.mutual()) {
    SSL_set_verify(ssl_, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
}

TlsSession::TlsSession(const Tls& tls, std::string_view host)
    : name_(tls.settings().name.empty() ? BareHost(host) : tls.settings().name) {
  const OpenSslUse use;
  failure_ = use.status().ok() ? Open(tls.context(), /*is_caller=*/true) : use.status();
  if (failure_.ok() && !Expect(*ssl_, name_)) {
    failure_ = TlsMismatch(Quoted(name_) + " is no host's name");
  }
}

TlsSession::TlsSession(const Token& token, bool is_caller) {
  const OpenSslUse use;
  StatusOr<std::string> key = token.Sign({"key for TLS"});
  failure_ = key.ok() ? Open(SharedKeyContext(), is_caller) : key.status();
  if (!failure_.ok()) return;
  shared_key_ = *std::move(key);
  SSL_set_app_data(ssl_, &shared_key_);
}

TlsSession::~TlsSession() {
  if (const OpenSslUse use; use.status().ok()) SSL_free(ssl_);
}

Status TlsSession::Open(SSL_CTX* context, bool is_caller) {
  ssl_ = context ? SSL_new(context) : nullptr;
  BIO* bio = ssl_ ? NewBio(bio_) : nullptr;
  if (!bio) return Error(StatusCode::kInternal, "OpenSSL cannot start a session");
  SSL_set_bio(ssl_, bio, bio);
  if (!is_caller) {
    SSL_set_accept_state(ssl_);
    return {};
  }
  SSL_set_connect_state(ssl_);
  // With a shared key no authority is trusted, so this refuses a server that does not use the key.
  SSL_set_verify(ssl_, SSL_VERIFY_PEER, nullptr);
  SSL_set_alpn_protos(ssl_, ProtocolList(), kProtocolList.size());
  return {};
}

void TlsSession::Queue(Buffer plain) {
  if (output_stopped_ || plain.size() == 0) return;
  queued_bytes_ += queue_.emplace_back(std::move(plain)).size();
}

Buffer TlsSession::TakeOutput() {
  if (established() && failure_.ok() && !queue_.empty()) {
    const OpenSslUse use;
    failure_ = use.status();
    bio_.output.reserve(std::min(queued_bytes_, kOutputBytes) + kOverheadBytes);
    while (failure_.ok() && !queue_.empty() && bio_.output.size() < kOutputBytes) EncryptRecord();
  }
  std::string output = std::exchange(bio_.output, {});
  return output_stopped_ || output.empty() ? Buffer() : Buffer::Adopt(std::move(output));
}

// Small parts are gathered into one record. A large part is encrypted without a copy.
void TlsSession::EncryptRecord() {
  std::array<char, kRecordBytes> gathered;
  const Buffer first = queue_.front();
  const bool is_direct = first.size() >= kRecordBytes;
  size_t size = 0;
  while (size < kRecordBytes && !queue_.empty()) {
    Buffer& next = queue_.front();
    const size_t taken = std::min(next.size(), kRecordBytes - size);
    if (!is_direct) std::memcpy(gathered.data() + size, next.data(), taken);
    size += taken;
    next = next.Slice(taken, next.size() - taken);
    if (next.size() == 0) queue_.pop_front();
  }
  queued_bytes_ -= size;
  if (++records_of_key_ > kRecordsPerKey && SSL_version(ssl_) >= TLS1_3_VERSION &&
      SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) {
    records_of_key_ = 1;
  }
  ERR_clear_error();
  failure_ =
      StatusOf(SSL_write(ssl_, is_direct ? first.data() : gathered.data(), static_cast<int>(size)));
}

void TlsSession::StopOutput() {
  output_stopped_ = true;
  queue_.clear();
  queued_bytes_ = 0;
}

StatusOr<size_t> TlsSession::Read(std::span<char> room) {
  const OpenSslUse use;
  failure_.Update(use.status());
  if (failure_.ok() && !established()) failure_ = ContinueHandshake();
  size_t size = 0;
  if (failure_.ok() && established()) {
    ERR_clear_error();
    failure_ = StatusOf(SSL_read_ex(ssl_, room.data(), room.size(), &size));
  }
  if (!failure_.ok()) return failure_;
  return size;
}

Status TlsSession::ContinueHandshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(ssl_);
  if (result != 1) return StatusOf(result);
  if (!shared_key_.empty() && SSL_session_reused(ssl_) != 1) return WrongToken();
  const unsigned char* protocol = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl_, &protocol, &size);
  if (std::string_view(reinterpret_cast<const char*>(protocol), size) != kProtocolList.substr(1)) {
    return NotHeadrace();
  }
  HR_ASSIGN_OR_RETURN(binding_, ExportBinding(*ssl_));
  return {};
}

Status TlsSession::StatusOf(int result) const {
  switch (SSL_get_error(ssl_, result)) {
    case SSL_ERROR_NONE:
    case SSL_ERROR_WANT_READ:
      return {};
    case SSL_ERROR_ZERO_RETURN:
      return Unavailable("the connection closed");
    default:
      return shared_key_.empty() ? ExplainTlsFailure(*ssl_, name_) : ExplainSharedKeyFailure();
  }
}

}  // namespace headrace::rpc
