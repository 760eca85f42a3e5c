// Which bytes of two sections of constants belong together. Linkers sort strings by their content, so one with a hash
// changes its place, its neighbours, and the padding before the next table.
#pragma once

#include "release/fatbin/compare/image.hpp"

namespace anyccl::release::fatbin {

// An address or a size in each file.
struct Pair {
  uint64_t a;
  uint64_t b;

  Pair operator+(uint64_t offset) const { return {a + offset, b + offset}; }
  Pair operator+(Pair other) const { return {a + other.a, b + other.b}; }
  auto operator<=>(const Pair&) const = default;
};

// Bytes of each file.
struct Stretch {
  Pair start;
  Bytes a;
  Bytes b;

  Pair size() const { return {a.size(), b.size()}; }
  Pair end() const { return start + size(); }
  Pair common() const { return {std::min(a.size(), b.size()), std::min(a.size(), b.size())}; }
  Stretch after(Pair count) const { return {start + count, a.substr(count.a), b.substr(count.b)}; }
};

inline bool is_zeros(Bytes bytes) { return bytes.find_first_not_of('\0') == Bytes::npos; }
inline Bytes without_padding(Bytes bytes) { return bytes.substr(0, bytes.find_last_not_of('\0') + 1); }

class ConstantLayout {
 public:
  // `uses` are the places that both files refer to in the same way.
  ConstantLayout(const Region& a, const Region& b, const std::vector<Pair>& uses);

  // From the sections' start and from each use, up to the next use on either side.
  const std::vector<Stretch>& stretches() const { return stretches_; }
  bool has_shifted() const;
  // Whether its padding has no reason to differ: the same thing follows it, and it has kept its size or its place.
  bool is_rigid(const Stretch& stretch) const;
  // `rests` are the ends of stretches. Joins the sides that lie before the same thing, and leaves the others as they
  // are.
  std::vector<Stretch> realigned(std::vector<Stretch> rests) const;

 private:
  bool is_in_place(Pair address) const { return address.a - origin_.a == address.b - origin_.b; }

  Pair origin_;
  std::set<Pair> bounds_;  // The uses, and the sections' end.
  std::vector<Stretch> stretches_;
};

}  // namespace anyccl::release::fatbin
