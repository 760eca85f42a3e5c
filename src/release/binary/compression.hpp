// Streams, so that no more than a window of any data is in memory.
#pragma once

#include <memory>

#include "release/binary/patchwork.hpp"

struct ZSTD_CCtx_s;

namespace anyccl::release {

enum class Codec { zlib, zstd };

// Expands the one stream at the start of `input`.
class Expander {
 public:
  Expander(Codec codec, Bytes input);
  Expander(const Expander&) = delete;
  Expander& operator=(const Expander&) = delete;
  ~Expander();

  // Between 1 and `at_most` bytes, valid until the next call; none at the stream's end.
  Bytes next(uint64_t at_most);
  // Refuses a stream that ends before.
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

// Writes one zstd frame of level 3 that records its size.
class Compressor {
 public:
  // `far_matches` finds what repeats between the code objects of a bundle.
  Compressor(uint64_t size, Sink sink, bool far_matches = false);
  // The frame ends with the last of `size` bytes.
  void add(Bytes bytes);

 private:
  std::shared_ptr<ZSTD_CCtx_s> context_;
  uint64_t left_;
  Sink sink_;
};

}  // namespace anyccl::release
