// Ogg Vorbis, through libvorbis. Samples are found by the packets' sizes. libsndfile and
// libvorbisfile seek by the pages' positions, and so miss in a file that FFmpeg has cut or copied.
#include <vorbis/codec.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "headrace/media/audio_container.h"
#include "headrace/media/audio_decoder.h"

namespace headrace {
namespace {

class VorbisDecoder final : public AudioDecoder {
 public:
  VorbisDecoder() {
    vorbis_info_init(&setup_);
    vorbis_comment_init(&comment_);
  }
  VorbisDecoder(const VorbisDecoder&) = delete;
  VorbisDecoder& operator=(const VorbisDecoder&) = delete;
  ~VorbisDecoder() override {
    vorbis_block_clear(&block_);
    vorbis_dsp_clear(&state_);
    vorbis_comment_clear(&comment_);
    vorbis_info_clear(&setup_);
  }

  Status Open(const OggLayout& layout) {
    data_.reserve(layout.stream_bytes);
    // By how much the packets' count is ahead of the pages'. A cut file starts with frames to drop.
    std::optional<int64_t> lead;
    size_t begin = 0;
    for (const OggLayout::Page& page : layout.pages) {
      size_t end = data_.size();
      data_ += page.body;
      for (const uint8_t segment : page.segments) {
        end += segment;
        if (segment == 255) continue;
        HR_RETURN_IF_ERROR(Add({begin, end - begin}));
        begin = end;
      }
      const bool has_position = page.position != -1 && &page != &layout.pages.back();
      if (!lead && has_position && !packets_.empty()) lead = packets_.back().end - page.position;
    }
    if (packets_.empty()) return {};
    // The last page's position drops what the encoder added to fill a packet.
    const int64_t claimed_end = layout.pages.back().position + lead.value_or(0);
    HR_RETURN_IF_ERROR(layout.CheckClaim(claimed_end));
    first_frame_ = std::max<int64_t>(lead.value_or(0), 0);
    info_ = {setup_.rate, setup_.channels,
             std::min(claimed_end, packets_.back().end) - first_frame_};
    HR_RETURN_IF_ERROR(CheckAudioFormat(info_.rate, info_.channels));
    if (vorbis_synthesis_init(&state_, &setup_) != 0) return BadHeaders();
    return vorbis_block_init(&state_, &block_) == 0 ? Status() : BadHeaders();
  }

  const AudioInfo& info() const override { return info_; }

  Status Seek(int64_t frame) override {
    const int64_t target = first_frame_ + frame;
    // A packet's frames overlap those of the one before it, so decoding starts with that one.
    next_ = std::ranges::upper_bound(packets_, target, {}, &Packet::end) - packets_.begin() - 1;
    position_ = packets_[next_].end;
    vorbis_synthesis_restart(&state_);
    return Decode(target - position_, nullptr);
  }

  Status Read(std::span<float> samples) override {
    return Decode(std::ssize(samples) / info_.channels, samples.data());
  }

 private:
  struct Packet {
    size_t offset = 0;  // In data_.
    size_t size = 0;
    int64_t end = 0;  // The number of frames that it and all before it give.
  };

  ogg_packet View(const Packet& packet, size_t number) {
    return {.packet = reinterpret_cast<unsigned char*>(data_.data()) + packet.offset,
            .bytes = static_cast<long>(packet.size),
            .b_o_s = packet.offset == 0,
            .granulepos = -1,
            .packetno = static_cast<ogg_int64_t>(number)};
  }

  Status Add(Packet packet) {
    ogg_packet view = View(packet, 0);
    if (headers_missing_ > 0) {
      --headers_missing_;
      return vorbis_synthesis_headerin(&setup_, &comment_, &view) == 0 ? Status() : BadHeaders();
    }
    const long block_size = vorbis_packet_blocksize(&setup_, &view);
    if (block_size <= 0) return {};  // Decoders must pass over a packet that is not sound.
    if (!packets_.empty()) packet.end = packets_.back().end + (last_block_size_ + block_size) / 4;
    last_block_size_ = block_size;
    packets_.push_back(packet);
    return {};
  }

  // Drops the frames if `samples` is null.
  Status Decode(int64_t frames, float* samples) {
    const int channels = info_.channels;
    while (frames > 0) {
      float** planes = nullptr;
      const int64_t count = std::min<int64_t>(vorbis_synthesis_pcmout(&state_, &planes), frames);
      if (count == 0 && !DecodePacket()) {
        return DecodingFailed("Ogg", position_ - first_frame_, info_);
      }
      for (int64_t i = 0; samples && i < count; ++i) {
        for (int c = 0; c < channels; ++c) *samples++ = planes[c][i];
      }
      vorbis_synthesis_read(&state_, static_cast<int>(count));
      position_ += count;
      frames -= count;
    }
    return {};
  }

  bool DecodePacket() {
    if (next_ == packets_.size()) return false;
    ogg_packet view = View(packets_[next_], next_);
    ++next_;
    return vorbis_synthesis(&block_, &view) == 0 && vorbis_synthesis_blockin(&state_, &block_) == 0;
  }

  static Status BadHeaders() {
    return DataError("the Ogg file is damaged: its Vorbis headers cannot be read");
  }

  std::string data_;             // All packets, end to end.
  std::vector<Packet> packets_;  // Those with sound.
  int headers_missing_ = 3;
  long last_block_size_ = 0;
  int64_t first_frame_ = 0;  // These two count as Packet::end does.
  int64_t position_ = 0;
  size_t next_ = 0;
  AudioInfo info_;
  vorbis_info setup_{};
  vorbis_comment comment_{};
  vorbis_dsp_state state_{};
  vorbis_block block_{};
};

}  // namespace

StatusOr<std::unique_ptr<AudioDecoder>> OpenVorbis(const OggLayout& layout) {
  auto decoder = std::make_unique<VorbisDecoder>();
  HR_RETURN_IF_ERROR(decoder->Open(layout));
  return decoder;
}

}  // namespace headrace
