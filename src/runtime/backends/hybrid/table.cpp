#include "runtime/backends/hybrid/table.hpp"

#include <algorithm>
#include <filesystem>

#include "base/cache_folder.hpp"
#include "base/files.hpp"
#include "runtime/core/failure.hpp"

namespace anyccl::runtime::hybrid {
namespace {

constexpr int kFormatVersion = 1;
constexpr unsigned kClasses = 64;
constexpr size_t kLargestFile = 1 << 20;

const char* buffers_name(bool symmetric) { return symmetric ? "symmetric" : "ordinary"; }

std::vector<std::string> words_of(std::string line) {
  line.erase(std::min(line.find('#'), line.size()));
  std::ranges::replace_if(line, [](char c) { return c == '\t'; }, ' ');
  std::vector<std::string> words = base::split(base::lower_case(base::trim(line)), ' ');
  std::erase(words, "");
  return words;
}

// Adds the rule to the table, or returns false if the words are not a valid rule.
bool read_rule(const std::vector<std::string>& words, Table& table) {
  if (words.size() != 4) return false;
  const auto* const kind = std::ranges::find(
      kTunedCollectives, words[0], [](anyccl_collective each) { return std::string_view(traits(each).name); });
  const std::optional<size_t> from = base::parse_number<size_t>(words[2]);
  const std::optional<size_t> below = words[3] == "any" ? SIZE_MAX : base::parse_number<size_t>(words[3]);
  const bool symmetric = words[1] == buffers_name(true);
  if (kind == kTunedCollectives.end() || (!symmetric && words[1] != buffers_name(false)) || !from || !below ||
      *from >= *below) {
    return false;
  }
  table.prefer_direct(*kind, symmetric, Table::class_of(*from), Table::class_of(*below - 1));
  return true;
}

}  // namespace

void Table::prefer_direct(anyccl_collective kind, bool symmetric, unsigned first_class, unsigned last_class) {
  for (unsigned each = first_class; each <= last_class; ++each)
    classes_[static_cast<size_t>(kind)][symmetric ? 1 : 0] |= uint64_t{1} << each;
}

std::string to_text(const TableKey& key, const Table& table) {
  std::string text = base::concat("anyccl-tuning ", kFormatVersion, "\n# ", key.ranks, " ranks on ", key.gpus, " x ",
                                  base::printable(key.gpu), ", ", key.library, ", links: ", key.topology,
                                  "\n# Where direct is faster: collective, buffers, from bytes, below bytes\n");
  for (const anyccl_collective kind : kTunedCollectives) {
    for (const bool symmetric : {false, true}) {
      for (uint64_t rest = table.classes(kind, symmetric); rest != 0;) {
        const auto first = static_cast<unsigned>(std::countr_zero(rest));
        const unsigned end = first + static_cast<unsigned>(std::countr_one(rest >> first));
        text +=
            base::concat(traits(kind).name, " ", buffers_name(symmetric), " ", first == 0 ? 0 : uint64_t{1} << first,
                         " ", end == kClasses ? "any" : base::concat(uint64_t{1} << end), "\n");
        rest = end == kClasses ? 0 : rest >> end << end;
      }
    }
  }
  return text;
}

Table from_text(std::string_view text, const std::string& path) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string plain(text);
  if (plain.find('\n') == std::string::npos) std::ranges::replace(plain, '\r', '\n');
  Table table;
  bool has_heading = false;
  size_t number = 0;
  const auto refuse = [&](const auto&... why) {
    fail(ANYCCL_INVALID_ARGUMENT, path, ":", number, ": ", why..., "; mend or delete the file");
  };
  for (const std::string& line : base::split(plain, '\n')) {
    ++number;
    const std::vector<std::string> words = words_of(line);
    if (words.empty()) continue;
    if (has_heading) {
      if (!read_rule(words, table)) refuse("expected COLLECTIVE ordinary|symmetric FROM_BYTES BELOW_BYTES|any");
      continue;
    }
    if (words.size() != 2 || words[0] != "anyccl-tuning") break;
    if (base::parse_number<int>(words[1]) != kFormatVersion)
      refuse("it has format ", base::printable(words[1]), ", and this anyccl reads ", kFormatVersion);
    has_heading = true;
  }
  if (!has_heading) refuse("expected `anyccl-tuning ", kFormatVersion, "` in UTF-8");
  return table;
}

std::string path_for(const TableKey& key) {
  const std::optional<std::string> folder = base::cache_folder();
  if (!folder) return "";
  std::string name = base::lower_case(base::concat(key.ranks, " ranks ", key.gpus, " ", key.gpu, " ", key.library,
                                                   key.topology.empty() ? "" : " ", key.topology));
  std::ranges::replace_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '.'; }, '-');
  return *folder + "/tuning/" + name + ".txt";
}

std::optional<Table> load_table(const TableKey& key) {
  const std::string path = path_for(key);
  std::error_code error;
  const uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) return std::nullopt;
  if (bytes > kLargestFile) fail(ANYCCL_INVALID_ARGUMENT, path, " is too large to be a tuning table; delete it");
  const std::optional<std::string> text = base::read_file(path);
  return text ? std::optional(from_text(*text, path)) : std::nullopt;
}

void store_table(const TableKey& key, const Table& table) {
  const std::filesystem::path path = path_for(key);
  if (path.empty()) fail(ANYCCL_UNAVAILABLE, "there is no folder for the table; set ANYCCL_CACHE_DIR");
  std::filesystem::create_directories(path.parent_path());
  base::replace_file(path, to_text(key, table));
}

}  // namespace anyccl::runtime::hybrid
