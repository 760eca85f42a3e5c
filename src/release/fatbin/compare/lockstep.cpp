#include "release/fatbin/compare/lockstep.hpp"

#include <algorithm>
#include <utility>

#include "release/fatbin/bundle.hpp"
#include "release/fatbin/compare/constant_layout.hpp"
#include "release/fatbin/compare/instruction.hpp"
#include "release/fatbin/compare/names.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/wrappers.hpp"

namespace anyccl::release::fatbin {
namespace {

using Category = Mismatch::Category;
using Role = MappedRange::Role;

constexpr size_t kMostMismatches = 1000;
constexpr int kMostPasses = 8;
constexpr int kDeepestSlot = 4;

template <class Number>
ValuePair numbers_at(Bytes a, Bytes b, uint64_t offset) {
  return {static_cast<uint64_t>(read<Number>(a, offset, "data")),
          static_cast<uint64_t>(read<Number>(b, offset, "data"))};
}

bool same_but_for_hashes(Bytes a, Bytes b) {
  return may_hold_hash(a) && without_padding(without_hashes(a)) == without_padding(without_hashes(b));
}

// Returns the string at the start of `bytes`, without hashes, if they begin with one.
std::optional<std::string> string_at(Bytes bytes) {
  constexpr size_t kLongest = 4096;
  const std::string_view text = text_at(bytes.substr(0, kLongest), 0);
  if (text.empty() || text.size() == bytes.size() || !std::ranges::all_of(text, is_text)) return std::nullopt;
  return without_hashes(text);
}

// Constants may shift if some have hashes in them, because those vary in length and linkers sort strings by their
// content.
bool may_shift(const MappedRange& region) { return region.role == Role::constants && may_hold_hash(region.bytes); }

// Only the start of a piece of GPU code counts as an address. The code can be so large that many plain numbers fall
// inside it.
bool begins_device_item(const MappedRange& region, uint64_t address) {
  if (region.role != Role::device || region.bytes.empty()) return false;
  const Bytes rest = region.bytes.substr(address - region.address);
  return is_bundle(rest) || is_container(rest) || region.name == kCudaModuleIds;
}

class Lockstep {
 public:
  Lockstep(const Image& a, const Image& b)
      : a_(a), b_(b), constants_may_shift_(std::ranges::any_of(a.regions(), may_shift)) {}

  std::vector<Mismatch> run() && {
    compare_interfaces();
    for (const MappedRange& region : b_.regions()) {
      if (region.is_host_content() && a_.region_named(region.name) == nullptr)
        add(Category::size, {"section", region.name, "is only in the second"});
    }
    std::vector<std::pair<const MappedRange*, const MappedRange*>> constants;
    for (const MappedRange& a : a_.regions()) {
      const MappedRange* b = b_.region_named(a.name);
      if (!a.is_host_content()) continue;
      if (b == nullptr || a.role != b->role || a.bytes.empty() != b->bytes.empty()) {
        add(Category::size, {"section", a.name, b == nullptr ? "is only in the first" : "is of another kind"});
        continue;
      }
      if (a.size != b->size && !may_shift(a))
        add(Category::size,
            {"section", a.name, base::concat("has ", a.size, " bytes in the first and ", b->size, " in the second")});
      if (a.bytes.empty()) continue;
      if (a.role == Role::constants) constants.emplace_back(&a, b);
      if (a.size == b->size && a.role == Role::code) compare_code(a, *b);
      if (a.size == b->size && (a.role == Role::data || a.role == Role::unwinding))
        compare_bytes({a.address, b->address}, a.bytes, b->bytes, a.role);
    }
    // Constants may point to more constants, so repeat until no new use turns up.
    const size_t before = mismatches_.size();
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const size_t known = users_.size();
      mismatches_.resize(before);
      for (const auto& [a, b] : constants) compare_constants(*a, *b);
      if (users_.size() == known) break;
    }
    return std::move(mismatches_);
  }

 private:
  void add(Category category, Difference difference) { mismatches_.push_back({category, std::move(difference)}); }

  // Once the walk is out of step, a large library yields millions of mismatches. Beyond a limit, only those of category
  // `shape` are kept, since they show that it is out of step.
  void add_in_code(Category category, uint64_t address, const char* detail) {
    if (mismatches_.size() < kMostMismatches || category == Category::shape)
      add(category, {"function", a_.describe(address), detail});
  }

  void compare_interfaces() {
    const auto report = [&](const auto& first, const auto& second, auto projection, auto describe) {
      for (const auto& [own, other, detail] :
           {std::tuple{&first, &second, "is only in the first, or is of another kind"},
            std::tuple{&second, &first, "is only in the second, or is of another kind"}}) {
        std::vector<std::ranges::range_value_t<decltype(first)>> extra;
        std::ranges::set_difference(*own, *other, std::back_inserter(extra), {}, projection, projection);
        for (const auto& item : extra) add(Category::interface, {"symbol", describe(item), detail});
      }
    };
    report(a_.dynamic_strings(), b_.dynamic_strings(), std::identity(), std::identity());
    const size_t before = mismatches_.size();
    report(a_.external_symbols(), b_.external_symbols(), &ExternalSymbol::description,
           [](const ExternalSymbol& symbol) { return demangled(symbol.name); });
    for (size_t i = 0; i < a_.external_symbols().size() &&
                       a_.external_symbols().size() == b_.external_symbols().size() && before == mismatches_.size();
         ++i) {
      const ExternalSymbol& a = a_.external_symbols()[i];
      const ExternalSymbol& b = b_.external_symbols()[i];
      if (a.address && b.address && !same_target({*a.address, *b.address}))
        add(Category::value, {"symbol", demangled(a.name), "stands for something else"});
    }
    const ValuePair entry{a_.elf().header().e_entry, b_.elf().header().e_entry};
    if (entry.a + entry.b != 0 && !same_target(entry))
      add(Category::value, {"symbol", "the entry point", "stands for something else"});
  }

  bool same_target(ValuePair target, int depth = 0) {
    const MappedRange* a = a_.region_at(target.a);
    const MappedRange* b = b_.region_at(target.b);
    if (a != nullptr && b != nullptr && begins_device_item(*a, target.a) && begins_device_item(*b, target.b))
      return true;
    // Two constants are accepted here, and compare_constants() checks their content later.
    if (a != nullptr && b != nullptr && a->role == Role::constants && a->name == b->name) {
      if (users_.try_emplace(target, user_).second) new_uses_.push_back(target);
      return true;
    }
    const std::optional<uint64_t> slot_a = a_.slot_for(target.a);
    const std::optional<uint64_t> slot_b = b_.slot_for(target.b);
    if (slot_a && slot_b && depth < kDeepestSlot && same_slot({*slot_a, *slot_b}, depth + 1)) return true;
    return std::ranges::any_of(a_.regions_around(target.a), [&](const MappedRange* near) {
      const MappedRange* other = b_.region_named(near->name);
      if (other == nullptr) return false;
      if (target.a == near->address + near->size && target.b == other->address + other->size) return true;
      return !slot_a && target.a - near->address == target.b - other->address;
    });
  }

  bool same_slot(ValuePair slot, int depth) {
    const Pointer* a = a_.pointer_at(slot.a);
    const Pointer* b = b_.pointer_at(slot.b);
    if (a != nullptr || b != nullptr) return same_pointer(a, b, depth);
    const Bytes bytes_a = a_.bytes_from(slot.a);
    const Bytes bytes_b = b_.bytes_from(slot.b);
    if (std::min(bytes_a.size(), bytes_b.size()) < sizeof(uint64_t)) return false;
    const ValuePair word = numbers_at<uint64_t>(bytes_a, bytes_b, 0);
    return word.a == word.b ? same_number(word) : same_target(word, depth);
  }

  bool same_pointer(const Pointer* a, const Pointer* b, int depth = 0) {
    if (a == nullptr || b == nullptr || a->type != b->type) return false;
    if (a->target && b->target) return same_target({*a->target, *b->target}, depth);
    return !a->target && !b->target && a->symbol == b->symbol && a->addend == b->addend;
  }

  // Checks a number that may or may not be an address. It counts as one only if it points to the same string in both
  // files.
  bool same_string(ValuePair target) {
    const MappedRange* region = a_.region_at(target.a);
    if (region == nullptr || region->role != Role::constants) return false;
    const std::optional<std::string> text = string_at(a_.bytes_from(target.a));
    return text && text == string_at(b_.bytes_from(target.b)) && same_target(target);
  }

  // In a file with fixed addresses, an address has no relocation, so any number might be one.
  bool same_number(ValuePair number) {
    if (!a_.has_fixed_addresses()) return number.a == number.b;
    if (number.a == number.b) {
      same_string(number);
      return true;
    }
    return a_.may_be_address(number.a) && b_.may_be_address(number.b) && same_target(number);
  }

  // In the large code model, an address is an offset from the GOT. The GOT itself is found by an offset from an
  // instruction shortly before.
  bool same_far_offset(ValuePair offset, ValuePair instruction) {
    const MappedRange* got_a = a_.region_named(".got.plt");
    const MappedRange* got_b = b_.region_named(".got.plt");
    if (got_a == nullptr || got_b == nullptr) return false;
    const ValuePair from = {got_a->address - offset.a, got_b->address - offset.b};
    if (instruction.a - from.a == instruction.b - from.b && instruction.a - from.a + 256 < 512) return true;
    const ValuePair target = offset + ValuePair{got_a->address, got_b->address};
    return a_.region_at(target.a) != nullptr && (offset.a != offset.b ? same_target(target) : same_string(target));
  }

  void compare_code(const MappedRange& a, const MappedRange& b) {
    const ValuePair start{a.address, b.address};
    for (uint64_t at = 0; at < a.size;) {
      // gold pads with zeros, and an odd number of them would be read as the start of an instruction.
      if (a.bytes[at] == 0 && b.bytes[at] == 0 && a_.named_at(a.address + at) == nullptr) {
        ++at;
        continue;
      }
      // Stop decoding at the next function, so that data among the code cannot mislead the decoder for long.
      const auto next = a_.named().upper_bound(a.address + at);
      const uint64_t room = std::min(a.size, next != a_.named().end() ? next->first - a.address : a.size) - at;
      const auto first = Instruction::decode(a.bytes.substr(at, room), a.address + at);
      const auto second = Instruction::decode(b.bytes.substr(at, room), b.address + at);
      user_ = a.address + at;
      if (first && second && first->shape == second->shape) {
        if (!same_operands(*first, *second, start + at))
          add_in_code(Category::value, user_, "uses another constant or address");
        at += first->length;
      } else if (a.bytes[at] == b.bytes[at] && !first && !second) {
        ++at;
      } else {
        add_in_code(Category::shape, user_, "has other instructions");
        at += room;
      }
    }
    user_ = 0;
  }

  bool same_operands(const Instruction& a, const Instruction& b, ValuePair address) {
    bool same = true;
    for (size_t i = 0; i < a.fields.size(); ++i) {
      const Instruction::Field& field = a.fields[i];
      const ValuePair value{field.value, b.fields[i].value};
      const Pointer* pointer_a = field.size >= 4 ? a_.pointer_at(address.a + field.offset) : nullptr;
      const Pointer* pointer_b = field.size >= 4 ? b_.pointer_at(address.b + field.offset) : nullptr;
      if (pointer_a != nullptr || pointer_b != nullptr) {
        same &= same_pointer(pointer_a, pointer_b);
      } else if (field.relative) {
        same &= same_target(value);
      } else if (field.size < 4) {
        same &= value.a == value.b;
      } else {
        same &= (field.size == 8 && !a_.has_fixed_addresses() && same_far_offset(value, address)) || same_number(value);
      }
    }
    return same;
  }

  // Nothing says where a constant ends, so everything up to the next used constant is compared along with it. Where
  // that fails, the bytes after the constant may belong to something else that has moved, and they are paired anew.
  void compare_constants(const MappedRange& a, const MappedRange& b) {
    std::vector<ValuePair> uses;
    for (auto use = users_.lower_bound({a.address, 0}); use != users_.end() && a.holds(use->first.a); ++use) {
      if (b.holds(use->first.b)) uses.push_back(use->first);
    }
    const ConstantLayout layout(a, b, uses);
    std::vector<ChunkPair> rests;
    for (const ChunkPair& chunk : layout.chunks()) {
      const ChunkPair rest = chunk.after(compare_head(chunk, layout.is_rigid(chunk)));
      if (!is_zeros(rest.a) || !is_zeros(rest.b)) rests.push_back(rest);
    }
    for (const ChunkPair& rest : layout.realigned(std::move(rests))) {
      const ChunkPair excess = rest.after(rest.common());
      if (!same_but_for_hashes(rest.a, rest.b) && same_content(rest) && !(is_zeros(excess.a) && is_zeros(excess.b)))
        add(Category::doubtful, is_zeros(excess.a) ? Difference{"data", b_.describe(excess.start.b), "has no partner"}
                                                   : Difference{"data", a_.describe(excess.start.a), "has no partner"});
    }
    if (layout.has_shifted() && !may_shift(a))
      add(Category::doubtful, {"section", a.name, "has its constants in other places"});
  }

  bool same_content(const ChunkPair& chunk) {
    const uint64_t size = chunk.common().a;
    return compare_bytes(chunk.start, chunk.a.substr(0, size), chunk.b.substr(0, size), Role::constants);
  }

  // Compares the start of a chunk, and returns how many bytes of each side that has covered.
  ValuePair compare_head(const ChunkPair& chunk, bool is_rigid) {
    if (same_but_for_hashes(chunk.a, chunk.b)) return chunk.size();
    const Bytes text_a = text_at(chunk.a, 0);
    const Bytes text_b = text_at(chunk.b, 0);
    const ValuePair head{text_a.size() + 1, text_b.size() + 1};
    const SymbolRange* named = a_.named_at(chunk.start.a);
    const bool is_string = string_at(chunk.a) && string_at(chunk.b) && head.a <= chunk.a.size() &&
                           head.b <= chunk.b.size() &&
                           (named == nullptr || named->address + named->size <= chunk.start.a + head.a);

    const size_t mismatches = mismatches_.size();
    new_uses_.clear();
    if (same_content(chunk)) return chunk.common();
    if (!is_string || (is_rigid && head.a == head.b && !may_hold_hash(text_a))) return chunk.size();
    // Only the string counts. The bytes after it were out of step, so take back what their comparison has found.
    mismatches_.resize(mismatches);
    for (const ValuePair use : new_uses_) users_.erase(use);
    if (without_hashes(text_a) != without_hashes(text_b)) add(Category::value, describe_data(chunk.start, 0));
    return head;
  }

  // If both files have an address at `at` that stands for the same thing, returns its size. Otherwise returns 0.
  uint64_t same_address(ValuePair start, Bytes a, Bytes b, uint64_t at, Role role, bool& in_table) {
    if (in_table && a.size() - at >= 4) {
      // The jump table of a switch holds offsets from its own start.
      const ValuePair offset = numbers_at<int32_t>(a, b, at);
      const MappedRange* region = a_.region_at(start.a + offset.a);
      if (region != nullptr &&
          (region->role == Role::code ? same_target(start + offset)
                                      : offset.a != 0 && constants_may_shift_ && same_string(start + offset)))
        return 4;
    }
    in_table = false;
    if (a_.has_fixed_addresses() && (start.a + at) % 8 == 0 && a.size() - at >= 8 &&
        same_number(numbers_at<uint64_t>(a, b, at)))
      return 8;
    if (role != Role::unwinding || a[at] == b[at]) return 0;
    // Unwind tables hold addresses at any alignment, mostly as offsets from the field itself.
    for (uint64_t field = at - std::min<uint64_t>(at, 3); field <= at && field + 4 <= a.size(); ++field) {
      const ValuePair value = numbers_at<int32_t>(a, b, field);
      const ValuePair target = start + field + value;
      const MappedRange* region = a_.region_at(target.a);
      const bool is_stubs = region != nullptr && region->role == Role::stubs && b_.region_at(target.b) != nullptr &&
                            b_.region_at(target.b)->name == region->name;
      if (is_stubs || (region != nullptr && region->role != Role::device && same_target(target)) || same_number(value))
        return field + 4 - at;
    }
    return 0;
  }

  bool compare_bytes(ValuePair start, Bytes a, Bytes b, Role role) {
    const auto next_pointer = [&](uint64_t from) {
      const auto in = [&](const Image& image, uint64_t base) {
        const auto found = image.pointers().lower_bound(base + from);
        return found != image.pointers().end() ? found->first - base : UINT64_MAX;
      };
      return std::min(in(a_, start.a), in(b_, start.b));
    };
    bool same = true;
    bool in_table = role == Role::constants;
    for (uint64_t at = 0, pointer_at = next_pointer(0); at < a.size();) {
      uint64_t length = 1;
      bool equal = a[at] == b[at];
      if (at >= pointer_at) {
        const Pointer* pointer = a_.pointer_at(start.a + pointer_at);
        equal = same_pointer(pointer, b_.pointer_at(start.b + pointer_at));
        length = pointer != nullptr ? pointer->size : 1;
        in_table = false;
        pointer_at = next_pointer(at + 1);
      } else if (const uint64_t address_size = same_address(start, a, b, at, role, in_table)) {
        equal = true;
        length = address_size;
      }
      if (!equal) {
        const SymbolRange* named = a_.named_at(start.a + at);
        // Report each named object once, and all unnamed bytes once together.
        if (named != nullptr || same)
          add(role == Role::unwinding ? Category::doubtful : Category::value, describe_data(start, at));
        if (named != nullptr) length = named->address + named->size - (start.a + at);
        same = false;
        pointer_at = next_pointer(at + length);
      }
      at += length;
    }
    return same;
  }

  Difference describe_data(ValuePair start, uint64_t offset) const {
    const auto use = users_.find(start);
    const bool is_named = a_.named_at(start.a + offset) != nullptr;
    const std::optional<std::string> text =
        use != users_.end() && !is_named ? string_at(a_.bytes_from(start.a)) : std::nullopt;
    const std::string user =
        use != users_.end() && use->second != 0 ? ", and is used by " + a_.describe(use->second) : "";
    if (text && text->size() > 1 && offset <= text->size()) return {"string", *text, "is only in the first" + user};
    return {"data", a_.describe(start.a + offset), "differs" + user};
  }

  const Image& a_;
  const Image& b_;
  bool constants_may_shift_;
  uint64_t user_ = 0;                    // The address of the instruction that is being compared.
  std::map<ValuePair, uint64_t> users_;  // Each constant that is used, with the first instruction that uses it.
  std::vector<ValuePair> new_uses_;      // The uses that the current comparison has added, and may take back.
  std::vector<Mismatch> mismatches_;
};

}  // namespace

std::vector<Mismatch> walk_in_lockstep(const Image& a, const Image& b) { return Lockstep(a, b).run(); }

}  // namespace anyccl::release::fatbin
