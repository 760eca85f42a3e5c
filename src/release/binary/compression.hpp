// Streaming compression and decompression, which keep only a window of the data in memory.
#pragma once

#include <memory>

#include "release/binary/byte_rope.hpp"

struct ZSTD_CCtx_s;

namespace anyccl::release {

enum class Codec { zlib, zstd };

// Decompresses the one stream at the start of `input`.
class Decompressor {
 public:
  Decompressor(Codec codec, Bytes input);
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;
  ~Decompressor();

  // Returns between 1 and `at_most` bytes, which are valid until the next call. The result is empty at the end of the
  // stream.
  Bytes next(uint64_t at_most);
  // Passes the next `count` bytes to `sink`. Throws if the stream ends before that.
  void take(uint64_t count, const Sink& sink);
  uint64_t produced() const { return produced_; }
  uint64_t consumed() const { return consumed_; }

 private:
  struct State;
  std::unique_ptr<State> state_;
  Bytes input_;
  uint64_t consumed_ = 0;
  uint64_t produced_ = 0;
  bool ended_ = false;
};

// Writes one zstd frame at level 3, with the content's size in its header.
class Compressor {
 public:
  // `far_matches` turns on long-distance matching, which finds what the code objects of a bundle have in common.
  Compressor(uint64_t size, Sink sink, bool far_matches = false);
  // The frame is finished as soon as `size` bytes have been added.
  void add(Bytes bytes);

 private:
  std::shared_ptr<ZSTD_CCtx_s> context_;
  uint64_t left_;
  Sink sink_;
};

}  // namespace anyccl::release
