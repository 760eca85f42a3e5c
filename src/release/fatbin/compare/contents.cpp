#include "release/fatbin/compare/contents.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "release/fatbin/compare/instruction.hpp"
#include "release/fatbin/compare/names.hpp"

namespace anyccl::release::fatbin {
namespace {

constexpr size_t kShortestString = 4;  // Shorter strings turn up by chance in any table of numbers.

struct ContentItem {
  std::string kind;
  std::string key;  // Its name without hashes; empty if it has none.
  uint64_t content;
  uint64_t address;

  auto identity() const { return std::tie(kind, key, content); }
};

// Returns the symbol that the pointer at `place` refers to, if it is in another file. That is all that remains of a
// reference without its address.
std::string symbol_at(const Image& image, std::optional<uint64_t> place) {
  const Pointer* pointer = place ? image.pointer_at(*place) : nullptr;
  return pointer != nullptr ? pointer->symbol : "";
}

// Returns a function's instructions with all addresses left out. If `uses` is given, the addresses that the function
// refers to are added to it.
std::string function_content(const Image& image, const SymbolRange& function, std::vector<uint64_t>* uses = nullptr) {
  const Bytes code = image.bytes_from(function.address).substr(0, function.size);
  std::string content;
  for (uint64_t at = 0; at < code.size();) {
    const uint64_t address = function.address + at;
    const std::optional<Instruction> instruction = Instruction::decode(code.substr(at), address);
    if (!instruction) {
      content += code[at++];
      continue;
    }
    content += instruction->shape;
    for (const Instruction::Field& field : instruction->fields) {
      if (field.size == 0) continue;
      const Pointer* pointer = image.pointer_at(address + field.offset);
      const uint64_t used = pointer != nullptr ? pointer->target.value_or(0) : field.value;
      if (uses != nullptr && (pointer != nullptr || field.relative || image.may_be_address(used)))
        uses->push_back(used);
      if (pointer != nullptr) {
        content += pointer->symbol;
      } else if (field.relative) {
        const uint64_t offset = field.value - function.address;
        content += offset < code.size() ? bytes_of(offset) : symbol_at(image, image.slot_for(field.value));
      } else if (!image.may_be_address(field.value)) {
        content += bytes_of(field.value);
      }
    }
    at += instruction->length;
  }
  return content;
}

std::string data_content(const Image& image, const SymbolRange& data) {
  std::string content(image.bytes_from(data.address).substr(0, data.size));
  if (may_hold_hash(content)) return without_hashes(content);
  std::string symbols = std::to_string(data.size);
  for (uint64_t at = -data.address % 8; at + 8 <= content.size(); at += 8) {
    if (image.pointer_at(data.address + at) == nullptr && !image.may_be_address(read<uint64_t>(content, at, "data")))
      continue;
    symbols += symbol_at(image, data.address + at);
    content.replace(at, 8, 8, '\0');
  }
  return content + symbols;
}

void add_strings(const Image& image, const MappedRange& region, std::vector<ContentItem>& items) {
  std::set<std::string> seen;
  for (uint64_t end = region.bytes.find('\0'); end != Bytes::npos; end = region.bytes.find('\0', end + 1)) {
    uint64_t start = end;
    while (start > 0 && is_text(region.bytes[start - 1])) --start;
    if (end - start < kShortestString || image.named_at(region.address + end - 1) != nullptr) continue;
    const std::string text = without_hashes(region.bytes.substr(start, end - start));
    if (seen.insert(text).second) items.push_back({"string", text, 0, region.address + start});
  }
}

std::vector<ContentItem> items_of(const Image& image, bool with_private_names) {
  std::set<std::string_view> public_names;
  for (const ExternalSymbol& symbol : image.external_symbols()) public_names.insert(symbol.name);
  std::vector<ContentItem> items;
  for (const auto& [address, named] : image.named()) {
    const bool keeps_name = with_private_names || public_names.contains(named.name);
    if (!keeps_name && !named.is_function) continue;
    items.push_back({named.is_function ? "function" : "data", keeps_name ? without_hashes(named.name) : "",
                     base::hash_text(named.is_function ? function_content(image, named) : data_content(image, named)),
                     address});
  }
  for (const MappedRange& region : image.regions()) {
    if (region.role == MappedRange::Role::constants) add_strings(image, region, items);
  }
  std::ranges::sort(items, {}, &ContentItem::identity);
  return items;
}

// Lists each reference to a function, with the user and the function both identified by their content.
std::vector<ContentItem> references_of(const Image& image) {
  std::map<uint64_t, uint64_t> functions;
  for (const auto& [address, named] : image.named()) {
    if (named.is_function) functions[address] = base::hash_text(function_content(image, named));
  }
  std::vector<ContentItem> items;
  const auto add = [&](const char* kind, uint64_t own_content, uint64_t address, uint64_t target) {
    if (const auto function = functions.find(target); function != functions.end())
      items.push_back({kind, "", base::mix(own_content, function->second), address});
  };
  for (const auto& [address, content] : functions) {
    std::vector<uint64_t> uses;
    function_content(image, image.named().at(address), &uses);
    for (const uint64_t target : uses) add("function", content, address, target);
  }
  for (const MappedRange& region : image.regions()) {
    if (region.role != MappedRange::Role::data && region.role != MappedRange::Role::constants) continue;
    for (uint64_t at = -region.address % 8; at + 8 <= region.bytes.size(); at += 8) {
      const Pointer* pointer = image.pointer_at(region.address + at);
      if (pointer == nullptr && !image.has_fixed_addresses()) continue;
      add("data", 0, region.address + at,
          pointer != nullptr ? pointer->target.value_or(0) : read<uint64_t>(region.bytes, at, "data"));
    }
  }
  std::ranges::sort(items, {}, &ContentItem::identity);
  return items;
}

std::vector<ContentItem> only_in(const std::vector<ContentItem>& own, const std::vector<ContentItem>& other) {
  std::vector<ContentItem> extra;
  std::ranges::set_difference(own, other, std::back_inserter(extra), {}, &ContentItem::identity,
                              &ContentItem::identity);
  return extra;
}

}  // namespace

std::vector<Difference> compare_contents(const Image& a, const Image& b) {
  // If one file is stripped, the other's local names would have no counterpart, so they are ignored.
  const bool with_private_names =
      a.elf().section_named(".symtab") != nullptr && b.elf().section_named(".symtab") != nullptr;
  const std::vector<ContentItem> all_a = items_of(a, with_private_names);
  const std::vector<ContentItem> all_b = items_of(b, with_private_names);
  std::multimap<std::pair<std::string, std::string>, ContentItem> only_b;
  for (const ContentItem& item : only_in(all_b, all_a)) only_b.emplace(std::pair(item.kind, item.key), item);

  const auto name_of = [](const Image& image, const ContentItem& item) {
    return item.kind == "string" ? item.key : image.describe(item.address);
  };
  std::vector<Difference> differences;
  for (const ContentItem& item : only_in(all_a, all_b)) {
    const auto partner = only_b.find({item.kind, item.key});
    differences.push_back({item.kind, name_of(a, item), partner != only_b.end() ? "differs" : "is only in the first"});
    if (partner != only_b.end()) only_b.erase(partner);
  }
  for (const auto& [key, item] : only_b) differences.push_back({item.kind, name_of(b, item), "is only in the second"});
  if (!differences.empty()) return differences;

  // References are compared only if nothing else differs. Otherwise every caller of a changed function would be
  // reported with it.
  for (const ContentItem& item : only_in(references_of(a), references_of(b)))
    differences.push_back({item.kind, a.describe(item.address), "refers to another function"});
  return differences;
}

}  // namespace anyccl::release::fatbin
