#include "release/binary/compression.hpp"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <vector>

namespace anyccl::release {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr int kLevel = 3;
constexpr int kFarWindowLog = 25;

size_t checked(size_t result) {
  if (ZSTD_isError(result) != 0) throw_error("corrupt: zstd says: ", ZSTD_getErrorName(result));
  return result;
}

// Creating a zstd context costs as much as a small frame, so each thread keeps a pool of them.
template <class Context>
std::shared_ptr<Context> borrow(Context* (*create)(), size_t (*destroy)(Context*)) {
  thread_local std::vector<std::shared_ptr<Context>> pool;
  const auto idle = std::ranges::find(pool, 1, &std::shared_ptr<Context>::use_count);
  if (idle != pool.end()) return *idle;
  Context* const context = create();
  if (context == nullptr) throw std::bad_alloc();
  return pool.emplace_back(context, destroy);
}

}  // namespace

struct Decompressor::State {
  std::shared_ptr<ZSTD_DCtx> zstd;
  z_stream zlib = {};
  std::unique_ptr<char[]> buffer = std::make_unique_for_overwrite<char[]>(kBufferBytes);
};

Decompressor::Decompressor(Codec codec, Bytes input) : state_(std::make_unique<State>()), input_(input) {
  if (codec == Codec::zstd) {
    state_->zstd = borrow(ZSTD_createDCtx, ZSTD_freeDCtx);
    ZSTD_DCtx_reset(state_->zstd.get(), ZSTD_reset_session_only);
  } else if (inflateInit(&state_->zlib) != Z_OK) {
    throw std::bad_alloc();
  }
}

Decompressor::~Decompressor() {
  if (!state_->zstd) inflateEnd(&state_->zlib);
}

Bytes Decompressor::next(uint64_t at_most) {
  ZSTD_outBuffer out{state_->buffer.get(), std::min<uint64_t>(at_most, kBufferBytes), 0};
  while (out.pos == 0 && !ended_) {
    ZSTD_inBuffer in{input_.data() + consumed_, std::min<uint64_t>(input_.size() - consumed_, UINT_MAX), 0};
    if (state_->zstd) {
      ended_ = checked(ZSTD_decompressStream(state_->zstd.get(), &out, &in)) == 0;
    } else {
      z_stream& zlib = state_->zlib;
      zlib.next_in = static_cast<Bytef*>(const_cast<void*>(in.src));
      zlib.avail_in = static_cast<uInt>(in.size);
      zlib.next_out = static_cast<Bytef*>(out.dst);
      zlib.avail_out = static_cast<uInt>(out.size);
      const int result = inflate(&zlib, Z_NO_FLUSH);
      ended_ = result == Z_STREAM_END;
      if (result != Z_OK && result != Z_BUF_ERROR && !ended_) throw_error("corrupt: zlib says: ", zError(result));
      in.pos = in.size - zlib.avail_in;
      out.pos = out.size - zlib.avail_out;
    }
    if (in.pos == 0 && out.pos == 0 && !ended_) throw_error("truncated: compressed data ends too early");
    consumed_ += in.pos;
  }
  produced_ += out.pos;
  return {state_->buffer.get(), out.pos};
}

void Decompressor::take(uint64_t count, const Sink& sink) {
  while (count != 0) {
    const Bytes piece = next(count);
    if (piece.empty()) throw_error("corrupt: compressed data expands to less than it claims");
    count -= piece.size();
    if (sink) sink(piece);
  }
}

Compressor::Compressor(uint64_t size, Sink sink, bool far_matches)
    : context_(borrow(ZSTD_createCCtx, ZSTD_freeCCtx)), left_(size), sink_(std::move(sink)) {
  ZSTD_CCtx_reset(context_.get(), ZSTD_reset_session_and_parameters);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, kLevel);
  if (far_matches) {
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_enableLongDistanceMatching, 1);
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_windowLog, kFarWindowLog);
  }
  ZSTD_CCtx_setPledgedSrcSize(context_.get(), size);
  if (size == 0) add({});
}

void Compressor::add(Bytes bytes) {
  thread_local std::string buffer(kBufferBytes, '\0');
  left_ -= bytes.size();
  ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
  for (bool more = true; more;) {
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    const size_t pending =
        checked(ZSTD_compressStream2(context_.get(), &out, &in, left_ == 0 ? ZSTD_e_end : ZSTD_e_continue));
    if (out.pos != 0) sink_({buffer.data(), out.pos});
    more = left_ == 0 ? pending != 0 : in.pos < in.size;
  }
}

}  // namespace anyccl::release
