#include "drop_in/preload/copy.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <filesystem>
#include <map>

#include "base/cache_folder.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"
#include "base/shared_library.hpp"
#include "drop_in/placeholders.hpp"
#include "drop_in/preload/elf_file.hpp"

namespace anyccl::drop_in {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderName = "anyccl-drop-in-";

void fill_in(std::string& image, std::string_view placeholder, const std::string& path) {
  if (path.size() >= kRoomForPath) throw std::runtime_error("the path " + path + " is too long");
  // The loader would take a dollar sign for the start of a variable.
  if (path.find('$') != std::string::npos) throw std::runtime_error("the path " + path + " has a dollar sign");
  for (size_t at = 0; (at = image.find(placeholder, at)) != std::string::npos; at += kRoomForPath)
    image.replace(at, path.size() + 1, path.c_str(), path.size() + 1);
}

std::string specialise(const std::string& pattern, const std::string& real, const std::string& runtime) {
  const std::map<std::string, size_t> offered = ElfFile(real).nccl_functions();
  if (!offered.contains("ncclCommInitRank"))
    throw std::runtime_error(real + " is not a shared library with NCCL's functions");
  const std::map<std::string, size_t> wrapped = ElfFile(pattern).nccl_functions();
  if (wrapped.empty()) throw std::runtime_error(pattern + " is damaged; install anyccl again");
  std::string image = base::read_file(pattern).value_or("");
  for (const auto& [name, offset] : wrapped) {
    if (!offered.contains(name)) image.at(offset + offsetof(Elf64_Sym, st_info)) = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
  }
  fill_in(image, ANYCCL_REAL_LIBRARY_PLACEHOLDER, real);
  fill_in(image, ANYCCL_RUNTIME_PLACEHOLDER, runtime);
  return image;
}

uint64_t add_identity(uint64_t hash, const std::string& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) base::throw_errno("cannot read ", path);
  for (const auto each : {facts.st_size, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec})
    hash = base::mix(hash, static_cast<uint64_t>(each));
  return base::hash_text(path, hash);
}

// Code is loaded from the folder, so it must be this user's alone.
void prepare_folder(const fs::path& folder) {
  // LD_PRELOAD cannot name a path with one of these.
  if (folder.native().find_first_of(" :$") != std::string::npos)
    throw std::runtime_error(folder.string() + " has a space, a colon or a dollar sign");
  fs::create_directories(folder.parent_path());
  struct stat facts = {};
  struct statvfs mount = {};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || lstat(folder.c_str(), &facts) != 0 ||
      statvfs(folder.c_str(), &mount) != 0)
    base::throw_errno("cannot create ", folder.string());
  if (!S_ISDIR(facts.st_mode) || facts.st_uid != geteuid() || (facts.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    throw std::runtime_error("other users can write to " + folder.string());
  if ((mount.f_flag & ST_NOEXEC) != 0) throw std::runtime_error("no code may run from " + folder.string());
}

}  // namespace

bool is_copy(const std::string& path) {
  return fs::path(path).parent_path().parent_path().filename().native().starts_with(kFolderName);
}

std::string copy_for(const RealLibrary& real) {
  if (is_copy(real.path)) return real.path;
  // Only the folder is resolved, because the library finds its own dependencies from the place where it was opened.
  const fs::path given = fs::absolute(real.path);
  const std::string real_path = fs::canonical(given.parent_path()) / given.filename();
  const fs::path own_folder = fs::path(base::path_of_code(reinterpret_cast<const void*>(&is_copy))).parent_path();
  const std::string pattern = own_folder / "drop-in" / real.product->soname;
  // All names of one file must give one copy, or a process could have two drop-ins for one library.
  const std::string name = base::hex(add_identity(add_identity(0, pattern), fs::canonical(real_path)));

  std::vector<std::string> reasons;
  for (const std::optional<std::string>& parent :
       {base::cache_folder(), std::optional(base::environment("TMPDIR").value_or("/tmp"))}) {
    if (!parent) continue;
    const fs::path folder = fs::absolute(*parent) / base::concat(kFolderName, geteuid());
    const fs::path copy = folder / name / real.product->soname;
    try {
      prepare_folder(folder);
      if (fs::exists(copy)) return copy;
      fs::create_directory(copy.parent_path());
    } catch (const std::exception& error) {
      reasons.emplace_back(error.what());
      continue;
    }
    const std::string image = specialise(pattern, real_path, own_folder.parent_path() / "libanyccl.so.0");
    try {
      base::NewFile file(copy, 0700);
      file.append(image);
      file.commit_if_absent();  // Another rank may have loaded its own copy already.
      return copy;
    } catch (const std::exception& error) {
      reasons.emplace_back(error.what());
    }
  }
  throw std::runtime_error(base::join(reasons, "; ") + "; set ANYCCL_CACHE_DIR to another folder");
}

}  // namespace anyccl::drop_in
