#pragma once

#include <memory>
#include <vector>

#include "release/support/bytes.hpp"

namespace anyccl::release {

// A sequence of bytes that is made of pieces: views of other data, strings that it owns, and runs of zeros. An edited
// binary is mostly views of the original, so it is never copied in memory. The data that is viewed must outlive the
// rope.
class ByteRope {
 public:
  ByteRope() = default;
  explicit ByteRope(std::string own) { add_own(std::move(own)); }
  static ByteRope view_of(Bytes bytes) {
    ByteRope rope;
    rope.add_view(bytes);
    return rope;
  }

  void add_view(Bytes bytes) {
    if (!bytes.empty()) pieces_.push_back({bytes.data(), bytes.size(), nullptr});
    size_ += bytes.size();
  }
  void add_own(std::string bytes) {
    auto owner = std::make_shared<const std::string>(std::move(bytes));
    size_ += owner->size();
    pieces_.push_back({owner->data(), owner->size(), owner});
  }
  void add_zeros(uint64_t count) {
    if (count != 0) pieces_.push_back({nullptr, count, nullptr});
    size_ += count;
  }
  void add(const ByteRope& other) {
    pieces_.insert(pieces_.end(), other.pieces_.begin(), other.pieces_.end());
    size_ += other.size_;
  }

  uint64_t size() const { return size_; }

  void write_to(const Sink& sink) const {
    for (const Piece& piece : pieces_)
      piece.data != nullptr ? sink({piece.data, piece.size}) : write_zeros(piece.size, sink);
  }

  static void write_zeros(uint64_t count, const Sink& sink) {
    static const std::string zeros(size_t{1} << 16, '\0');
    for (; count > zeros.size(); count -= zeros.size()) sink(zeros);
    if (count != 0) sink({zeros.data(), count});
  }

 private:
  struct Piece {
    const char* data;  // Null for zeros.
    uint64_t size;
    std::shared_ptr<const std::string> owner;
  };

  std::vector<Piece> pieces_;
  uint64_t size_ = 0;
};

}  // namespace anyccl::release
