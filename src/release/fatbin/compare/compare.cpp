#include "release/fatbin/compare/compare.hpp"

#include <algorithm>
#include <filesystem>

#include "release/binary/archive.hpp"
#include "release/fatbin/bundle.hpp"
#include "release/fatbin/compare/contents.hpp"
#include "release/fatbin/compare/lockstep.hpp"
#include "release/fatbin/container.hpp"
#include "release/fatbin/databases.hpp"
#include "release/fatbin/kpack.hpp"
#include "release/files/mapped_file.hpp"

namespace anyccl::release::fatbin {
namespace {

namespace fs = std::filesystem;
using Category = Mismatch::Category;

HostCodeComparison undecided(const char* why) { return {{}, {{"file", "", why}}, 1}; }
HostCodeComparison different(const char* why) { return {{{"file", "", why}}, {}, 0}; }

void merge(HostCodeComparison& total, const std::string& file, HostCodeComparison part) {
  for (const auto list : {&HostCodeComparison::differences, &HostCodeComparison::doubts}) {
    for (Difference& difference : part.*list) {
      difference.file = difference.file.empty() ? file : base::concat(file, "(", difference.file, ")");
      (total.*list).push_back(std::move(difference));
    }
  }
  total.binaries += part.binaries;
}

HostCodeComparison judge(const Image& a, const Image& b) {
  const std::vector<Mismatch> mismatches = walk_in_lockstep(a, b);
  HostCodeComparison result{{}, {}, 1};
  if (mismatches.empty()) return result;

  std::set<std::pair<std::string, std::string>> named;
  const auto add = [&](std::vector<Difference>& list, const Difference& difference) {
    if (named.emplace(difference.kind, difference.name).second) list.push_back(difference);
  };
  const auto add_all = [&](std::vector<Difference>& list, Category category) {
    for (const Mismatch& mismatch : mismatches) {
      if (mismatch.category == category) add(list, mismatch.difference);
    }
  };
  // Constants are matched through the code that uses them, so a difference in their size alone leaves the walk in step.
  const bool in_step = std::ranges::none_of(mismatches, [&](const Mismatch& mismatch) {
    const MappedRange* region = a.region_named(mismatch.difference.name);
    return mismatch.category == Category::shape ||
           (mismatch.category == Category::size && (region == nullptr || region->role != MappedRange::Role::constants));
  });
  if (in_step) add_all(result.differences, Category::value);
  for (const Difference& difference : compare_contents(a, b)) add(result.differences, difference);
  add_all(result.differences, Category::interface);
  if (in_step && std::ranges::count(mismatches, Category::size, &Mismatch::category) != 0 && result.differences.empty())
    add_all(result.differences, Category::doubtful);
  // A code section that differs only in size proves nothing, because the same functions in another order need other
  // padding.
  const bool data_differs_in_size = std::ranges::any_of(mismatches, [&](const Mismatch& mismatch) {
    const MappedRange* region = a.region_named(mismatch.difference.name);
    return mismatch.category == Category::size && (region == nullptr || region->role == MappedRange::Role::data ||
                                                   region->role == MappedRange::Role::constants);
  });
  if (data_differs_in_size || !result.differences.empty()) {
    add_all(result.differences, Category::size);
    return result;
  }
  for (const Category category : {Category::size, Category::shape, Category::doubtful})
    add_all(result.doubts, category);
  return result;
}

// A separate debug file lists the code sections, but lacks their content.
bool is_debug_file(Bytes file) {
  if (!Elf::is_readable_kind(file)) return false;
  const Elf elf(file);
  const Elf::Section* text = elf.section_named(".text");
  return text != nullptr && text->sh_type == SHT_NOBITS;
}

HostCodeComparison compare_elf(Bytes first, Bytes second) {
  if (!Elf::is_readable_kind(first) || !Elf::is_readable_kind(second))
    return first == second ? HostCodeComparison{{}, {}, 1} : undecided("is not a 64-bit little-endian file");
  const Elf a = with_context("the first", [&] { return Elf(first); });
  const Elf b = with_context("the second", [&] { return Elf(second); });
  if (a.header().e_machine != b.header().e_machine || a.header().e_type != b.header().e_type)
    return different("is for another processor, or is another kind of ELF file");
  if (is_debug_file(first) || is_debug_file(second))
    return undecided("has only debug information; compare the binaries");
  if (first == second) return {{}, {}, 1};
  if (a.header().e_machine != EM_X86_64) return undecided("is not for x86-64");
  if (a.sections().empty() || b.sections().empty()) return undecided("has no section table");
  // In an object for link-time optimisation, the host code is still bitcode.
  const auto is_unfinished = [](const Elf::Section& s) {
    return s.name.starts_with(".gnu.lto_") || s.name == ".llvm.lto";
  };
  if (std::ranges::any_of(a.sections(), is_unfinished) || std::ranges::any_of(b.sections(), is_unfinished))
    return undecided("is an object for link-time optimisation; compare what is linked from it");
  return judge(Image(a), Image(b));
}

// Calls `compare` on the entries that have the same name.
template <class Value, class Compare>
HostCodeComparison compare_by_name(const std::map<std::string, Value>& a, const std::map<std::string, Value>& b,
                                   Compare compare) {
  HostCodeComparison total;
  for (const auto& [name, own] : a) {
    const auto other = b.find(name);
    merge(total, name, other == b.end() ? different("is only in the first") : with_context(name, [&, &own = own] {
            return compare(own, other->second);
          }));
  }
  for (const auto& [name, own] : b) {
    if (!a.contains(name)) merge(total, name, different("is only in the second"));
  }
  return total;
}

std::map<std::string, Bytes> members_of(Bytes archive) {
  std::map<std::string, Bytes> members;
  std::map<std::string, size_t> seen;
  for (const ArchiveMember& member : read_archive(archive)) {
    const size_t before = seen[member.name]++;
    if (!member.name.empty())
      members[before == 0 ? member.name : base::concat(member.name, " ", before + 1)] = member.content;
  }
  return members;
}

HostCodeComparison compare_members(Bytes a, Bytes b) {
  if (Elf::has_magic(a) && Elf::has_magic(b)) return compare_elf(a, b);
  return a == b ? HostCodeComparison() : undecided("differs, and is neither an ELF file nor a static archive");
}

bool is_binary(Bytes file) { return Elf::has_magic(file) || is_archive(file); }

bool is_only_for_gpus(const std::string& path, Bytes head) {
  if (std::ranges::any_of(database_names(),
                          [&](const std::string& name) { return database_processor(name, path).has_value(); }))
    return true;
  if (Kpack::has_magic(head) || is_bundle(head) || is_container(head)) return true;
  if (!Elf::has_magic(head) || head.size() < sizeof(Elf64_Ehdr)) return false;
  const uint16_t machine = read<Elf64_Ehdr>(head, 0, path).e_machine;
  return machine == EM_AMDGPU || machine == EM_CUDA;
}

std::map<std::string, fs::path> host_files(const std::string& folder) {
  std::map<std::string, fs::path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string path = entry.path().lexically_relative(folder);
    if (is_named_by_build_id(path) || !(entry.is_symlink() || entry.is_regular_file())) continue;
    const bool for_gpus =
        entry.is_symlink() ? is_only_for_gpus(path, {}) : is_only_for_gpus(path, MappedFile(entry.path()).bytes());
    if (!for_gpus) files[path] = entry.path();
  }
  return files;
}

HostCodeComparison compare_entries(const fs::path& first, const fs::path& second) {
  if (fs::is_symlink(first) || fs::is_symlink(second)) {
    const bool same =
        fs::is_symlink(first) && fs::is_symlink(second) && fs::read_symlink(first) == fs::read_symlink(second);
    return same ? HostCodeComparison() : different("is not the same link");
  }
  const MappedFile a(first);
  const MappedFile b(second);
  if (is_debug_file(a.bytes()) && is_debug_file(b.bytes())) return {};
  if (is_binary(a.bytes()) && is_binary(b.bytes())) return compare_binaries(a.bytes(), b.bytes());
  return a.bytes() == b.bytes() ? HostCodeComparison() : different("differs");
}

}  // namespace

HostCodeComparison compare_binaries(Bytes a, Bytes b) {
  if (is_archive(a) && is_archive(b)) return compare_by_name(members_of(a), members_of(b), compare_members);
  if (is_archive(a) || is_archive(b)) return different("is a static archive on one side only");
  return compare_members(a, b);
}

bool is_host_binary(const std::string& path, Bytes head) {
  return is_binary(head) && !is_only_for_gpus(path, head) && !is_named_by_build_id(path);
}

HostCodeComparison compare_paths(const std::string& a, const std::string& b) {
  if (fs::is_directory(a) && fs::is_directory(b)) {
    const HostCodeComparison result = compare_by_name(host_files(a), host_files(b), compare_entries);
    const bool proves_nothing = result.binaries == 0 && result.verdict() == HostCodeComparison::Verdict::same;
    return proves_nothing ? HostCodeComparison{{}, {{"file", "", "has no host code at all"}}, 0} : result;
  }
  if (fs::is_directory(a) || fs::is_directory(b)) {
    const std::string& other = fs::is_directory(a) ? b : a;
    throw_error(other, fs::exists(other) ? " is not a folder; give two files, or two folders" : " does not exist");
  }
  const MappedFile first(a);
  const MappedFile second(b);
  if (!is_binary(first.bytes()) || !is_binary(second.bytes()))
    throw_error(is_binary(first.bytes()) ? b : a, " is neither an ELF file nor a static archive");
  return compare_binaries(first.bytes(), second.bytes());
}

}  // namespace anyccl::release::fatbin
