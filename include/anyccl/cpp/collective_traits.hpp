// A part of anyccl.hpp. The shape of each collective, in the one table that the library and its bindings share.
#ifndef ANYCCL_CPP_COLLECTIVE_TRAITS_HPP_
#define ANYCCL_CPP_COLLECTIVE_TRAITS_HPP_

#include <array>
#include <cstddef>

#include "anyccl/anyccl.h"

namespace anyccl::detail {

// The collectives of one family move their data in the same way, so a back end can run them with one algorithm.
enum class CollectiveFamily {
  reduction,       // The ranks' inputs are combined.
  broadcast,       // One rank's input goes to all.
  all_gather,      // Each rank's input goes to all.
  personalised,    // Each part of an input goes to one rank only.
  barrier,         // No data moves.
  point_to_point,  // Only two ranks take part.
};

enum class Users { nobody, root, everyone };

// Which ranks use a buffer, and whether it holds `count` elements or that many for each rank.
struct BufferShape {
  Users users = Users::nobody;
  bool per_rank = false;

  constexpr bool used_by(bool is_root) const { return users == Users::everyone || (users == Users::root && is_root); }
};

struct CollectiveTraits {
  constexpr CollectiveTraits() = default;
  constexpr CollectiveTraits(const char* its_name, CollectiveFamily its_family, BufferShape input, BufferShape output,
                             bool has_uneven_counts = false)
      : name(its_name),
        family(its_family),
        in(input),
        out(output),
        uneven(has_uneven_counts),
        reduces(its_family == CollectiveFamily::reduction),
        rooted(input.users == Users::root || output.users == Users::root) {}

  const char* name = nullptr;
  CollectiveFamily family = CollectiveFamily::barrier;
  BufferShape in{};
  BufferShape out{};
  bool uneven = false;  // The call has a count for each rank.
  bool reduces = false;
  bool rooted = false;
};

// The name is null for a value that is no collective.
constexpr CollectiveTraits define_collective(anyccl_collective kind) {
  using Is = CollectiveFamily;
  constexpr BufferShape kUnused{Users::nobody, false};
  constexpr BufferShape kPlain{Users::everyone, false};
  constexpr BufferShape kPerRank{Users::everyone, true};
  constexpr BufferShape kPlainAtRoot{Users::root, false};
  constexpr BufferShape kPerRankAtRoot{Users::root, true};
  // clang-format off
  switch (kind) {
    case ANYCCL_ALL_REDUCE:     return {"all_reduce",     Is::reduction,      kPlain,         kPlain};
    case ANYCCL_ALL_GATHER:     return {"all_gather",     Is::all_gather,     kPlain,         kPerRank};
    case ANYCCL_REDUCE_SCATTER: return {"reduce_scatter", Is::reduction,      kPerRank,       kPlain};
    case ANYCCL_BROADCAST:      return {"broadcast",      Is::broadcast,      kPlainAtRoot,   kPlain};
    case ANYCCL_REDUCE:         return {"reduce",         Is::reduction,      kPlain,         kPlainAtRoot};
    case ANYCCL_GATHER:         return {"gather",         Is::personalised,   kPlain,         kPerRankAtRoot};
    case ANYCCL_SCATTER:        return {"scatter",        Is::personalised,   kPerRankAtRoot, kPlain};
    case ANYCCL_ALL_TO_ALL:     return {"all_to_all",     Is::personalised,   kPerRank,       kPerRank};
    case ANYCCL_BARRIER:        return {"barrier",        Is::barrier,        kUnused,        kUnused};
    case ANYCCL_SEND:           return {"send",           Is::point_to_point, kPlain,         kUnused};
    case ANYCCL_RECV:           return {"recv",           Is::point_to_point, kUnused,        kPlain};
    case ANYCCL_ALL_GATHER_V:   return {"all_gather_v",   Is::all_gather,     kPlain,         kPerRank, true};
    case ANYCCL_ALL_TO_ALL_V:   return {"all_to_all_v",   Is::personalised,   kPerRank,       kPerRank, true};
    case ANYCCL_REDUCE_SCATTER_V:
                                return {"reduce_scatter_v", Is::reduction,    kPerRank,       kPlain, true};
  }
  // clang-format on
  return {};
}

inline constexpr size_t kCollectiveCount = [] {
  size_t count = 0;
  while (define_collective(static_cast<anyccl_collective>(count)).name != nullptr) ++count;
  return count;
}();

// The same facts as an array, which is quicker to read than a switch.
inline constexpr auto kCollectives = [] {
  std::array<CollectiveTraits, kCollectiveCount> table;
  for (size_t i = 0; i < table.size(); ++i) table[i] = define_collective(static_cast<anyccl_collective>(i));
  return table;
}();

constexpr const CollectiveTraits& traits(anyccl_collective kind) { return kCollectives[static_cast<size_t>(kind)]; }

}  // namespace anyccl::detail

#endif
