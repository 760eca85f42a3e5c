// The packets of the LL (low-latency) protocol, as NCCL calls it: the flag travels in the same store as the data.
//
// A sender splits each 16-byte pack into four 8-byte words, each with 4 bytes of data and a flag. The receiver polls
// the four words until all of them carry the flag that it expects. An 8-byte store is atomic, so there is no separate
// flag that could overtake the data, and the protocol needs no fence. Its price is that half of the bytes sent are
// flags.
#pragma once

#include "anyccl/device/platform.hpp"

namespace anyccl::device::direct {

struct Packet {
  Line low;
  Line high;
};

// A buffer holds the first halves of this many packets and then their second halves, so that a warp's stores are
// contiguous.
inline constexpr uint32_t kPacketsTogether = 32;

ANYCCL_DEVICE uint32_t first_line_of(uint32_t packet) { return packet + packet / kPacketsTogether * kPacketsTogether; }

ANYCCL_DEVICE void store_packet(Line* buffer, uint32_t packet, const Pack& value, uint32_t flag) {
  Line* const at = buffer + first_line_of(packet);
  const uint64_t high = uint64_t{flag} << 32;
  store_line(at, {high | value.words[0], high | value.words[1]});
  store_line(at + kPacketsTogether, {high | value.words[2], high | value.words[3]});
}

ANYCCL_DEVICE Packet load_packet(const Line* buffer, uint32_t packet) {
  const Line* const at = buffer + first_line_of(packet);
  return {load_line(at), load_line(at + kPacketsTogether)};
}

// Extracts the data, and returns whether all four words carry the flag.
ANYCCL_DEVICE bool unpack(const Packet& packet, uint32_t flag, Pack& value) {
  const uint64_t words[] = {packet.low.low, packet.low.high, packet.high.low, packet.high.high};
  uint32_t stale = 0;
  ANYCCL_UNROLL
  for (unsigned i = 0; i < 4; ++i) {
    value.words[i] = static_cast<uint32_t>(words[i]);
    stale |= static_cast<uint32_t>(words[i] >> 32) ^ flag;
  }
  return stale == 0;
}

}  // namespace anyccl::device::direct
