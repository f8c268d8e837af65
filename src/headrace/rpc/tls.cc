#include "headrace/rpc/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "headrace/cluster/launch.h"
#include "headrace/io/regular_file.h"
#include "headrace/rpc/openssl_use.h"
#include "headrace/rpc/tls_session.h"

namespace headrace::rpc {
namespace {

constexpr char kCertificate[] = "HEADRACE_TLS_CERT";
constexpr char kKey[] = "HEADRACE_TLS_KEY";
constexpr char kAuthorities[] = "HEADRACE_TLS_CA";
constexpr char kName[] = "HEADRACE_TLS_NAME";
constexpr char kMutual[] = "HEADRACE_TLS_MUTUAL";

constexpr size_t kFileBytesMax = 16 << 20;

using Certificates = std::vector<std::shared_ptr<X509>>;

template <typename... Parts>
Status BadFile(const char* variable, const Parts&... parts) {
  ERR_clear_error();
  return InvalidArgument(variable, ": ", ProcessVariable(variable).value_or(""), " ", parts...);
}

Status Unusable(const char* variable) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return BadFile(variable, "cannot be used: ", reason ? reason : "OpenSSL refuses it");
}

StatusOr<std::string> ReadPem(const char* variable) {
  const std::string path = ProcessVariable(variable).value_or("");
  if (path.empty()) return std::string();
  // The value would be a secret, so it must not be shown as a path that is missing.
  if (path.find("-----BEGIN") != std::string::npos) {
    return InvalidArgument(variable, " must name a file, and not hold its contents");
  }
  const StatusOr<Buffer> text = ReadFile(path, kFileBytesMax);
  if (!text.ok()) return InvalidArgument(variable, ": cannot read ", text.status().message());
  if (text->size() == 0) return BadFile(variable, "is empty");
  return std::string(text->view());
}

std::shared_ptr<BIO> Reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// In place of OpenSSL's own, which would wait for an answer at the terminal.
int NoPassword(char*, int, int, void* asked) {
  if (asked) *static_cast<bool*>(asked) = true;
  return -1;
}

StatusOr<Certificates> ParseCertificates(const std::string& text, const char* variable) {
  const auto reader = Reader(text);
  Certificates found;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassword, nullptr)) {
    found.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return BadFile(variable, "has a damaged certificate");
  }
  if (found.empty()) return BadFile(variable, "has no certificate in PEM form");
  ERR_clear_error();
  return found;
}

Status InstallIdentity(SSL_CTX& context, const Tls::Settings& settings) {
  HR_ASSIGN_OR_RETURN(const Certificates chain,
                      ParseCertificates(settings.certificate, kCertificate));
  bool is_encrypted = false;
  const std::shared_ptr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Reader(settings.key).get(), nullptr, NoPassword, &is_encrypted),
      EVP_PKEY_free);
  if (is_encrypted) return BadFile(kKey, "is encrypted; remove the password with openssl pkey");
  if (!key) return BadFile(kKey, "has no private key in PEM form");
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    return BadFile(kKey, "is not the key of the first certificate in ", kCertificate, ", ",
                   ProcessVariable(kCertificate).value_or(""));
  }
  if (SSL_CTX_use_certificate(&context, chain[0].get()) != 1) return Unusable(kCertificate);
  for (size_t i = 1; i < chain.size(); ++i) {
    if (SSL_CTX_add1_chain_cert(&context, chain[i].get()) != 1) return Unusable(kCertificate);
  }
  return SSL_CTX_use_PrivateKey(&context, key.get()) == 1 ? Status() : Unusable(kKey);
}

// OpenSSL would let a name that starts with a dot stand for all that end in it.
bool IsHost(const std::string& name) {
  const bool has_port = std::ranges::count(name, ':') == 1;
  return name[0] != '.' && !has_port && std::ranges::all_of(name, [](char each) {
           return absl::ascii_isalnum(each) ||
                  std::string_view("-_.:").find(each) != std::string::npos;
         });
}

StatusOr<Tls::Settings> ReadSettings() {
  Tls::Settings settings{.name = ProcessVariable(kName).value_or("")};
  if (!settings.name.empty() && !IsHost(settings.name)) {
    return InvalidArgument(kName, " must be a host's name or address, without a port, not ",
                           Quoted(settings.name));
  }
  const std::string mutual = ProcessVariable(kMutual).value_or("");
  if (!mutual.empty() && !absl::SimpleAtob(mutual, &settings.mutual)) {
    return InvalidArgument(kMutual, " must be 1 or 0, not ", Quoted(mutual));
  }
  HR_ASSIGN_OR_RETURN(settings.certificate, ReadPem(kCertificate));
  HR_ASSIGN_OR_RETURN(settings.key, ReadPem(kKey));
  HR_ASSIGN_OR_RETURN(settings.authorities, ReadPem(kAuthorities));
  if (settings.certificate.empty() != settings.key.empty()) {
    return InvalidArgument("set both ", kCertificate, " and ", kKey, ", or neither");
  }
  if (settings.mutual && settings.authorities.empty()) {
    return InvalidArgument(kMutual, " needs ", kAuthorities,
                           ", the authority that signs the callers' certificates");
  }
  return settings;
}

}  // namespace

StatusOr<TlsPtr> Tls::Load() {
  HR_ASSIGN_OR_RETURN(Settings settings, ReadSettings());
  if (settings.certificate.empty() && settings.authorities.empty() && settings.name.empty()) {
    return TlsPtr();
  }
  const OpenSslUse use;
  HR_RETURN_IF_ERROR(use.status());
  const std::shared_ptr<Tls> tls(new Tls(std::move(settings)));
  tls->context_ = {SSL_CTX_new(TLS_method()), SSL_CTX_free};
  if (!tls->context_) return Error(StatusCode::kInternal, "OpenSSL cannot start");
  HR_RETURN_IF_ERROR(tls->Install(*tls->context_));
  if (tls->settings_.authorities.empty()) SSL_CTX_set_default_verify_paths(tls->context());
  SSL_CTX_set_alpn_select_cb(tls->context(), TlsSession::ChooseProtocol, nullptr);
  return TlsPtr(tls);
}

Status Tls::CheckCanServe() const {
  if (!settings_.certificate.empty()) return {};
  return InvalidArgument("with TLS, a server needs a certificate and its key: set ", kCertificate,
                         " and ", kKey, " (--tls-cert and --tls-key)");
}

Status Tls::Configure(SSL_CTX& context, Callers callers) const {
  HR_RETURN_IF_ERROR(CheckCanServe());
  HR_RETURN_IF_ERROR(Install(context));
  if (callers != Callers::kAnonymous) {
    const int if_none =
        callers == Callers::kMustShowCertificate ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
    SSL_CTX_set_verify(&context, SSL_VERIFY_PEER | if_none, nullptr);
  }
  return {};
}

Status Tls::Install(SSL_CTX& context) const {
  ERR_clear_error();
  // The system's configuration may ask for more.
  if (SSL_CTX_get_min_proto_version(&context) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(&context, TLS1_2_VERSION);
  }
  // Every connection checks certificates afresh, and once.
  SSL_CTX_set_options(&context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(&context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(&context, 0);
  SSL_CTX_set_mode(&context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  if (!settings_.certificate.empty()) HR_RETURN_IF_ERROR(InstallIdentity(context, settings_));
  if (settings_.authorities.empty()) return {};
  HR_ASSIGN_OR_RETURN(const Certificates authorities,
                      ParseCertificates(settings_.authorities, kAuthorities));
  for (const auto& each : authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(&context), each.get()) != 1) {
      return Unusable(kAuthorities);
    }
  }
  return {};
}

}  // namespace headrace::rpc
