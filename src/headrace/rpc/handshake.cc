#include "headrace/rpc/handshake.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "headrace/rpc/tls.h"

namespace headrace::rpc {
namespace {

constexpr size_t kMessageBytesMax = 2048;
constexpr char kOff[] = "off";
constexpr char kTls[] = "tls";
constexpr char kDirect[] = "direct";

// Even with encryption off, a caller on loopback does not trust other users of its host.
std::string Offer(const Credentials& credentials, const std::string& local_link) {
  if (credentials.tls || credentials.encryption == Encryption::kAlways) return "";
  return local_link.empty() && credentials.encryption == Encryption::kOff ? kOff : local_link;
}

bool Accepts(const Credentials& credentials, const std::string& local_link,
             const std::string& offer) {
  if (offer == kOff) return credentials.encryption == Encryption::kOff;
  return !offer.empty() && offer == Offer(credentials, local_link);
}

Status Malformed() { return Error(StatusCode::kUnauthenticated, "the handshake is malformed"); }

}  // namespace

Handshake::Handshake(const Credentials& credentials, std::string local_link, bool is_caller)
    : credentials_(&credentials),
      local_link_(std::move(local_link)),
      is_caller_(is_caller),
      assembler_(HeapAllocator(), kMessageBytesMax) {}

StatusOr<Handshake> Handshake::OfCaller(const Credentials& credentials, std::string local_link,
                                        std::string method) {
  if (local_link.empty()) HR_RETURN_IF_ERROR(credentials.token.CheckFitForNetwork());
  Handshake caller(credentials, std::move(local_link), /*is_caller=*/true);
  caller.method_ = std::move(method);
  caller.offer_ = Offer(credentials, caller.local_link_);
  const Release ours = Release::Ours();
  caller.hello_ =
      absl::StrCat(ours.protocol, "\n", ours.name, "\n", RandomHex(), "\n", caller.offer_);
  const size_t size = caller.hello_.size();
  const std::string size_bytes = {static_cast<char>(size), static_cast<char>(size >> 8)};
  caller.output_ = absl::StrCat(Piece(kMagic), size_bytes, caller.hello_);
  return caller;
}

Handshake Handshake::OfServer(const Credentials& credentials, std::string local_link) {
  return {credentials, std::move(local_link), /*is_caller=*/false};
}

size_t Handshake::wanted_bytes() const {
  if (done() || awaits_tls()) return 0;
  return ReadsFrames() ? assembler_.Room().size() : field_bytes_ - field_.size();
}

Status Handshake::Feed(std::string_view& bytes) {
  while (const size_t size = std::min(bytes.size(), wanted_bytes())) {
    const Status status = Take(bytes.substr(0, size));
    bytes.remove_prefix(size);
    if (status.ok()) continue;
    if (!is_caller_ && is_recognised()) QueueFrame(CloseFrame(status));
    return status;
  }
  return {};
}

Status Handshake::Take(std::string_view bytes) {
  if (ReadsFrames()) {
    std::vector<Frame> frames;
    if (!assembler_.Feed(bytes, frames).ok()) return Malformed();
    if (frames.empty()) return {};
    if (const Status reason = ReasonOfCloseFrame(frames[0]); !reason.ok()) return OnRefusal(reason);
    return step_ == Step::kAnswer ? OnAnswer(frames[0]) : OnProof(frames[0]);
  }
  field_ += bytes;
  if (step_ == Step::kMagic && !kMagic.starts_with(field_)) return NotHeadrace();
  if (field_.size() < field_bytes_) return {};
  std::string field = std::exchange(field_, {});
  if (step_ == Step::kMagic) {
    if (!is_caller_) output_ = kMagic;
    step_ = is_caller_ ? Step::kAnswer : Step::kSize;
    field_bytes_ = 2;
    return {};
  }
  if (step_ == Step::kSize) {
    step_ = Step::kHello;
    field_bytes_ = static_cast<uint8_t>(field[0]) + (size_t{static_cast<uint8_t>(field[1])} << 8);
    return field_bytes_ == 0 || field_bytes_ > kMessageBytesMax ? Malformed() : Status();
  }
  hello_ = std::move(field);
  return OnHello();
}

Status Handshake::OnHello() {
  if (credentials_->tls && !has_tls()) return TlsNeeded();
  std::vector<std::string> lines = absl::StrSplit(hello_, '\n');
  lines.resize(4);
  // In the first release's hello, the other lines are the method and the token.
  const Release theirs =
      lines[0] == Release::First().protocol ? Release::First() : Release{lines[0], lines[1]};
  if (theirs != Release::Ours()) return ReleasesDiffer(Release::Ours(), theirs);
  const bool is_direct = has_tls() || Accepts(*credentials_, local_link_, lines[3]);
  const Frame answer = {Buffer::Adopt(RandomHex()), Buffer::CopyOf(is_direct ? kDirect : kTls)};
  answer_ = FrameBytes(answer);
  output_ += answer_;
  step_ = is_direct ? Step::kProof : Step::kTls;
  return {};
}

Status Handshake::OnAnswer(const Frame& frame) {
  if (frame.size() != 2) return Malformed();
  answer_ = FrameBytes(frame);
  if (frame[1].view() == kTls && !has_tls()) {
    step_ = Step::kTls;
    return {};
  }
  if (frame[1].view() != kDirect) return Malformed();
  if (has_tls() || !offer_.empty()) return AwaitProof();
  return Error(StatusCode::kUnauthenticated,
               "the server will not encrypt, so it is an impostor or the connection was altered");
}

Status Handshake::OnTls(std::string binding) {
  binding_ = std::move(binding);
  return awaits_tls() ? AwaitProof() : Status();
}

Status Handshake::AwaitProof() {
  step_ = Step::kProof;
  if (!is_caller_) return {};
  HR_ASSIGN_OR_RETURN(std::string proof, Proof(/*of_caller=*/true));
  QueueFrame({Buffer::Adopt(std::move(proof)), Buffer::CopyOf(method_)});
  return {};
}

Status Handshake::OnProof(const Frame& frame) {
  if (frame.size() != (is_caller_ ? 1 : 2)) return Malformed();
  if (!is_caller_) method_ = frame[1].view();
  HR_ASSIGN_OR_RETURN(const std::string right, Proof(!is_caller_));
  if (frame[0].size() != right.size() ||
      CRYPTO_memcmp(frame[0].data(), right.data(), right.size()) != 0) {
    return WrongToken();
  }
  if (!is_caller_) {
    HR_ASSIGN_OR_RETURN(std::string proof, Proof(/*of_caller=*/false));
    QueueFrame({Buffer::Adopt(std::move(proof))});
  }
  step_ = Step::kDone;
  return {};
}

Status Handshake::OnRefusal(const Status& reason) const {
  if (!is_caller_) return Malformed();
  // Only release 0.1.0 rejects a token before it has seen a proof.
  if (step_ == Step::kAnswer && Message(reason).starts_with("wrong token")) {
    return ReleasesDiffer(Release::First(), Release::Ours());
  }
  // An unauthenticated server must not send codes that our protocols act on, such as the one which
  // says that the pool has ended.
  const bool is_usual = absl::IsFailedPrecondition(reason) || absl::IsUnavailable(reason);
  return is_usual ? reason : Error(StatusCode::kUnauthenticated, reason.message());
}

StatusOr<std::string> Handshake::Proof(bool of_caller) const {
  return credentials_->token.Sign(
      {of_caller ? "caller" : "server", method_, hello_, answer_, binding_});
}

void Handshake::QueueFrame(const Frame& frame) { output_ += FrameBytes(frame); }

}  // namespace headrace::rpc
