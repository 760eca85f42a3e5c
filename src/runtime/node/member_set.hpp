#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace anyccl::runtime {

inline constexpr size_t kMaxMembers = 256;

// A set of a node group's members, by their index. It is plain data, so that it can lie in shared memory.
struct MemberSet {
  std::array<uint64_t, kMaxMembers / 64> words{};

  static MemberSet of(size_t member) {
    MemberSet set;
    set.add(member);
    return set;
  }

  void add(size_t member) { words[member / 64] |= uint64_t{1} << (member % 64); }
  void remove(size_t member) { words[member / 64] &= ~(uint64_t{1} << (member % 64)); }
  bool contains(size_t member) const { return (words[member / 64] >> (member % 64) & 1) != 0; }
  bool empty() const { return (words[0] | words[1] | words[2] | words[3]) == 0; }
  bool operator==(const MemberSet&) const = default;

  MemberSet& operator|=(const MemberSet& other) {
    for (size_t i = 0; i < words.size(); ++i) words[i] |= other.words[i];
    return *this;
  }

  // `visit` may remove the member that it is given.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (size_t i = 0; i < words.size(); ++i) {
      for (uint64_t rest = words[i]; rest != 0; rest &= rest - 1) {
        visit(i * 64 + static_cast<size_t>(std::countr_zero(rest)));
      }
    }
  }
};

}  // namespace anyccl::runtime
