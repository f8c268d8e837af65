// Says why two ends' TLS settings do not fit, and what to change.
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>

#include "headrace/rpc/handshake.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

std::string NameText(const GENERAL_NAME& name) {
  if (name.type != GEN_DNS && name.type != GEN_IPADD) return "";
  const ASN1_STRING* value = name.type == GEN_DNS ? name.d.dNSName : name.d.iPAddress;
  const auto* bytes = reinterpret_cast<const char*>(ASN1_STRING_get0_data(value));
  const size_t size = ASN1_STRING_length(value);
  if (name.type == GEN_DNS) return {bytes, size};
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (size == 4 || size == 16) {
    ::inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes, text.data(), text.size());
  }
  return text.data();
}

std::string NamesOfServer(const SSL& ssl) {
  constexpr int kNamesMax = 8;
  const X509* certificate = sk_X509_value(SSL_get_peer_cert_chain(&ssl), 0);
  auto* names = static_cast<GENERAL_NAMES*>(
      certificate ? X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)
                  : nullptr);
  std::string list;
  for (int i = 0; i < std::min(sk_GENERAL_NAME_num(names), kNamesMax); ++i) {
    const std::string text = NameText(*sk_GENERAL_NAME_value(names, i));
    if (!text.empty()) absl::StrAppend(&list, list.empty() ? "" : ", ", Quoted(text));
  }
  GENERAL_NAMES_free(names);
  return list.empty() ? "no host, as it has no subjectAltName" : list;
}

// This end does not accept the other's certificate.
std::string WhyWeReject(const SSL& ssl, const std::string& name) {
  const bool is_server = SSL_is_server(&ssl);
  const std::string whose = is_server ? "the caller's certificate " : "the server's certificate ";
  switch (const long verdict = SSL_get_verify_result(&ssl)) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return absl::StrCat(whose, "is not for ", Quoted(name), " but for ", NamesOfServer(ssl),
                          "; dial it by a name that it has, or set HEADRACE_TLS_NAME to one");
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return whose + "or its authority's has expired; renew its HEADRACE_TLS_CERT";
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return whose + "is not valid yet; check the clocks, and its HEADRACE_TLS_CERT";
    case X509_V_ERR_INVALID_PURPOSE:
      return absl::StrCat(whose, "lacks the extended key usage ",
                          is_server ? "clientAuth" : "serverAuth", "; renew its HEADRACE_TLS_CERT");
    default:
      return absl::StrCat(whose, "is not signed by an authority in HEADRACE_TLS_CA, or is unfit (",
                          X509_verify_cert_error_string(verdict), ")");
  }
}

// The other end does not accept this one's. Null if the alert is about something else.
const char* WhyPeerRejects(int reason) {
  switch (reason) {
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
      return "is not signed by an authority in its HEADRACE_TLS_CA";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
      return "has expired";
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
      return "lacks an extended key usage, clientAuth or serverAuth";
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
      return "is for another name, is not valid yet, or is unfit";
    default:
      return nullptr;
  }
}

int ReasonOf(unsigned long error) {
  return ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0;
}

const char* TextOf(unsigned long error) {
  const char* text = ERR_reason_error_string(error);
  return text ? text : "an unknown error";
}

Status Damaged(unsigned long error) {
  return Unavailable("the encrypted connection failed: ", TextOf(error));
}

}  // namespace

Status TlsMismatch(std::string_view cause) {
  return Error(StatusCode::kUnauthenticated, "TLS: ", Piece(cause));
}

Status TlsNeeded() {
  return TlsMismatch(
      "the server takes only encrypted connections; set HEADRACE_TLS_CA for the caller");
}

Status ExplainTlsFailure(const SSL& ssl, const std::string& name) {
  const unsigned long error = ERR_peek_last_error();
  ERR_clear_error();
  const bool is_server = SSL_is_server(&ssl);
  const int reason = ReasonOf(error);
  if (const char* rejection = WhyPeerRejects(reason)) {
    return TlsMismatch(absl::StrCat(is_server ? "the caller" : "the server",
                                    " says that this process's certificate, HEADRACE_TLS_CERT, ",
                                    rejection));
  }
  switch (reason) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
      return TlsMismatch(WhyWeReject(ssl, name));
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
      return TlsMismatch(
          "the server demands a certificate; set HEADRACE_TLS_CERT and HEADRACE_TLS_KEY for the "
          "caller");
    case SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL:
      return NotHeadrace();
    case SSL_R_UNSUPPORTED_PROTOCOL:
    case SSL_R_TLSV1_ALERT_PROTOCOL_VERSION:
    case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
    case SSL_R_NO_SHARED_CIPHER:
      return TlsMismatch(
          absl::StrCat("the two ends have no version or cipher in common (", TextOf(error), ")"));
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
      if (is_server || SSL_get_peer_cert_chain(&ssl)) break;
      return TlsMismatch(
          "the server does not speak it; give the server HEADRACE_TLS_CERT and HEADRACE_TLS_KEY, "
          "or unset the caller's HEADRACE_TLS_ variables");
    default:
      break;
  }
  return Damaged(error);
}

Status ExplainSharedKeyFailure() {
  const unsigned long error = ERR_peek_last_error();
  ERR_clear_error();
  switch (ReasonOf(error)) {
    case SSL_R_BINDER_DOES_NOT_VERIFY:
    // Which of these two alerts tells the caller of that depends on OpenSSL's version.
    case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
    case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
    // The server has shown a certificate in place of the key.
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
      return WrongToken();
    default:
      return Damaged(error);
  }
}

}  // namespace headrace::rpc
