// Works out which bytes of two sections of constants correspond to each other. Linkers sort strings by their content,
// so a string with a hash in it changes its place, its neighbours, and the padding before the next table.
#pragma once

#include "release/fatbin/compare/image.hpp"

namespace anyccl::release::fatbin {

// An address or a size, in the first file and in the second.
struct ValuePair {
  uint64_t a;
  uint64_t b;

  ValuePair operator+(uint64_t offset) const { return {a + offset, b + offset}; }
  ValuePair operator+(ValuePair other) const { return {a + other.a, b + other.b}; }
  auto operator<=>(const ValuePair&) const = default;
};

// A run of bytes in each of the two files.
struct ChunkPair {
  ValuePair start;
  Bytes a;
  Bytes b;

  ValuePair size() const { return {a.size(), b.size()}; }
  ValuePair end() const { return start + size(); }
  ValuePair common() const { return {std::min(a.size(), b.size()), std::min(a.size(), b.size())}; }
  ChunkPair after(ValuePair count) const { return {start + count, a.substr(count.a), b.substr(count.b)}; }
};

inline bool is_zeros(Bytes bytes) { return bytes.find_first_not_of('\0') == Bytes::npos; }
inline Bytes without_padding(Bytes bytes) { return bytes.substr(0, bytes.find_last_not_of('\0') + 1); }

class ConstantLayout {
 public:
  // `uses` are the addresses that both files refer to from corresponding places.
  ConstantLayout(const MappedRange& a, const MappedRange& b, const std::vector<ValuePair>& uses);

  // A chunk begins at the start of the sections and at each use. In each file it reaches to the next use.
  const std::vector<ChunkPair>& chunks() const { return chunks_; }
  bool has_shifted() const;
  // Returns whether the chunk's padding must be equal in both files. That is so if the same thing follows it in both,
  // and it has kept its size or its place.
  bool is_rigid(const ChunkPair& chunk) const;
  // `rests` are the ends of chunks that are not matched yet. This pairs a rest in one file with the rest in the other
  // that lies before the same thing, and returns the others unchanged.
  std::vector<ChunkPair> realigned(std::vector<ChunkPair> rests) const;

 private:
  bool is_in_place(ValuePair address) const { return address.a - origin_.a == address.b - origin_.b; }

  ValuePair origin_;
  std::set<ValuePair> bounds_;  // The uses, and the end of the sections.
  std::vector<ChunkPair> chunks_;
};

}  // namespace anyccl::release::fatbin
