#include "release/fatbin/compare/constant_layout.hpp"

#include <algorithm>
#include <utility>

#include "release/fatbin/compare/names.hpp"

namespace anyccl::release::fatbin {
namespace {

bool same_strings(Bytes a, Bytes b) {
  const auto core = [](Bytes bytes) { return without_padding(bytes.substr(bytes.find_first_not_of('\0'))); };
  return core(a) == core(b) && std::ranges::all_of(a, [](char c) { return c == '\0' || is_text(c); });
}

}  // namespace

ConstantLayout::ConstantLayout(const MappedRange& a, const MappedRange& b, const std::vector<ValuePair>& uses)
    : origin_{a.address, b.address}, bounds_(uses.begin(), uses.end()) {
  bounds_.insert(origin_ + ValuePair{a.size, b.size});
  std::set<uint64_t> cuts_a;
  std::set<uint64_t> cuts_b;
  for (const ValuePair bound : bounds_) {
    cuts_a.insert(bound.a);
    cuts_b.insert(bound.b);
  }
  const auto add = [&](ValuePair start, ValuePair end) {
    chunks_.push_back({start, a.bytes.substr(start.a - a.address, end.a - start.a),
                       b.bytes.substr(start.b - b.address, end.b - start.b)});
  };
  add(origin_, {*cuts_a.begin(), *cuts_b.begin()});
  for (const ValuePair use : uses) add(use, {*cuts_a.upper_bound(use.a), *cuts_b.upper_bound(use.b)});
}

bool ConstantLayout::has_shifted() const {
  return !std::ranges::all_of(chunks_, [&](const ChunkPair& chunk) { return is_in_place(chunk.start); });
}

bool ConstantLayout::is_rigid(const ChunkPair& chunk) const {
  return bounds_.contains(chunk.end()) && (chunk.a.size() == chunk.b.size() || is_in_place(chunk.start));
}

std::vector<ChunkPair> ConstantLayout::realigned(std::vector<ChunkPair> rests) const {
  std::map<uint64_t, ChunkPair*> by_end_b;
  for (ChunkPair& rest : rests) {
    if (!is_zeros(rest.b)) by_end_b[rest.end().b] = &rest;
  }
  const auto partner_of = [&](uint64_t end) {
    for (auto bound = bounds_.lower_bound({end, 0}); bound != bounds_.end() && bound->a == end; ++bound) {
      if (const auto found = by_end_b.find(bound->b); found != by_end_b.end()) return found;
    }
    // With fixed addresses, the use of a table that has not moved looks like a plain number and is not among the
    // bounds. So also try the same offset in the other file.
    return by_end_b.find(end - origin_.a + origin_.b);
  };

  std::vector<ChunkPair> result;
  for (ChunkPair& first : rests) {
    const auto partner = is_zeros(first.a) ? by_end_b.end() : partner_of(first.end().a);
    if (partner == by_end_b.end()) continue;
    ChunkPair& second = *partner->second;
    by_end_b.erase(partner);
    const ChunkPair joined{{first.start.a, second.start.b}, std::exchange(first.a, {}), std::exchange(second.b, {})};
    // Strings that follow different constants are part of neither, so their padding does not matter.
    if (&first != &second && same_strings(joined.a, joined.b)) continue;
    const ValuePair front{joined.a.size() - joined.common().a, joined.b.size() - joined.common().b};
    result.push_back({joined.start, joined.a.substr(0, front.a), joined.b.substr(0, front.b)});
    result.push_back(joined.after(front));
  }
  result.insert(result.end(), rests.begin(), rests.end());
  return result;
}

}  // namespace anyccl::release::fatbin
