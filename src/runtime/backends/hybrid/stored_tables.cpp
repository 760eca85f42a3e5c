#include "runtime/backends/hybrid/stored_tables.hpp"

#include <filesystem>
#include <map>

#include "base/cache_folder.hpp"
#include "base/files.hpp"
#include "base/fork.hpp"
#include "runtime/core/log.hpp"
#include "runtime/core/tuning_files.hpp"
#include "runtime/gpu/links.hpp"

namespace anyccl::runtime::hybrid {
namespace {

std::string file_name(const TableKey& key) {
  std::string name = base::concat(key.ranks, " ranks ", key.gpus, " ", key.gpu, " ", key.library);
  for (const std::string& part : {key.topology, key.sharing}) name += part.empty() ? "" : " " + part;
  if (key.max_blocks != 0) name += base::concat(" ", key.max_blocks, " blocks");
  return tuning_file_name(name);
}

// The texts of the tables that this process could not write, by file name. The process's mutex guards them.
std::map<std::string, std::string>& unwritten_tables() {
  static auto* const texts = new std::map<std::string, std::string>;
  return *texts;
}

std::optional<std::string> read_table(const std::string& path) {
  std::optional<std::string> text = read_tuning_file(path);
  if (text) from_text(*text, path);
  return text;
}

// Release 1 did not name the links in its tables. Such a table holds only if it cannot have been measured on others.
std::optional<std::string> find_text(TableKey key, const Gpu& gpu) {
  {
    const std::lock_guard lock(base::process_mutex());
    if (const auto found = unwritten_tables().find(file_name(key)); found != unwritten_tables().end())
      return found->second;
  }
  if (std::optional<std::string> text = read_table(path_for(key))) return text;
  key.topology = key.sharing = "";
  key.max_blocks = 0;
  const std::string path = path_for(key);
  if (std::error_code error; !std::filesystem::exists(path, error)) return std::nullopt;
  if (!links_depend_on_choice(gpu.driver(), key.gpus)) return read_table(path);
  log_line(path + " is not used, because it may have been measured on other links; run `anyccl tune` again");
  return std::nullopt;
}

}  // namespace

std::string path_for(const TableKey& key) {
  const std::optional<std::string> folder = base::cache_folder();
  return folder ? *folder + "/tuning/" + file_name(key) : "";
}

std::optional<Table> find_table(Agreement& agreement, const TableKey& key, const Gpu& gpu) {
  std::string text;
  const size_t length = agreement.gather([&] {
    if (agreement.me() == 0) text = find_text(key, gpu).value_or("");
    return text.size();
  })[0];
  if (length == 0) return std::nullopt;
  using Piece = std::array<char, 256>;
  for (size_t at = 0; at < length; at += sizeof(Piece)) {
    const Piece piece = agreement.gather([&] {
      Piece own{};
      if (agreement.me() == 0) text.copy(own.data(), own.size(), at);
      return own;
    })[0];
    if (agreement.me() != 0) text.append(piece.data(), std::min(piece.size(), length - at));
  }
  return from_text(text, path_for(key));
}

void store_table(const TableKey& key, const Table& table) {
  const std::string text = to_text(table, base::concat(key.ranks, " ranks on ", key.gpus, " x ", key.gpu, ", ",
                                                       key.library, ", links: ", key.topology));
  const auto remember = [&](bool is_written) {
    const std::lock_guard lock(base::process_mutex());
    unwritten_tables().erase(file_name(key));
    if (!is_written) unwritten_tables()[file_name(key)] = text;
  };
  remember(false);
  const std::filesystem::path path = path_for(key);
  if (path.empty()) fail(ANYCCL_UNAVAILABLE, "there is no folder for the table; set ANYCCL_CACHE_DIR");
  std::filesystem::create_directories(path.parent_path());
  base::replace_file(path, text);
  remember(true);
}

std::vector<StoredTable> stored_tables() {
  std::vector<StoredTable> tables;
  const std::optional<std::string> folder = base::cache_folder();
  if (!folder) return tables;
  for (const std::string& path : base::find_paths(*folder + "/tuning", "*.txt")) {
    try {
      if (const std::optional<std::string> text = read_table(path))
        tables.push_back({path, from_text(*text, path).failure});
    } catch (const Failure& failure) {
      tables.push_back({path, failure.what()});
    }
  }
  return tables;
}

}  // namespace anyccl::runtime::hybrid
