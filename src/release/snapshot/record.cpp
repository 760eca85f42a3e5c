#include "release/snapshot/record.hpp"

#include "release/git/commit.hpp"
#include "release/input/text_file.hpp"
#include "release/support/error.hpp"
#include "release/support/percent.hpp"

namespace anyccl::release::snapshot {
namespace {

constexpr int kRecordVersion = 1;
constexpr std::array<std::string_view, 3> kModeNames = {"644", "755", "link"};

std::string path_word(const std::string& path) { return percent_encode(path, "/+@=,"); }

std::string entry_line(std::string_view kind, const std::string& path, const std::optional<FileVersion>& version) {
  std::string line(kind);
  line.append(" ").append(version ? kModeNames.at(static_cast<size_t>(version->mode)) : "-");
  return line.append(" ").append(version ? version->id : "-").append(" ").append(path_word(path)) + "\n";
}

std::string plain_path_in(std::string_view word) {
  std::string path = percent_decode(word);
  if (!is_plain_path(path)) throw_error("'", path, "' is no path inside a snapshot");
  return path;
}

std::optional<FileVersion> parse_version(const std::string& mode, const std::string& id) {
  if (mode == "-" && id == "-") return std::nullopt;
  const auto* const name = std::ranges::find(kModeNames, mode);
  if (name == kModeNames.end() || !git::is_hash(id)) throw_error("it has no mode and hash");
  return FileVersion{static_cast<FileMode>(name - kModeNames.begin()), id};
}

void take_line(StageRecord& record, const Names& words) {
  const std::string& kind = words[0];
  const std::string value = words.size() > 1 ? words[1] : "";
  if (words.size() == 4 && kind == "file" && value != "-") {
    record.files.emplace_hint(record.files.end(), plain_path_in(words[3]), *parse_version(value, words[2]));
  } else if (words.size() == 4 && (kind == "accepted" || kind == "carried")) {
    (kind == "accepted" ? record.accepted : record.carried)[plain_path_in(words[3])] = parse_version(value, words[2]);
  } else if (words.size() == 3 && kind == "stored-as") {
    record.stored_as[value] = words[2];
  } else if (words.size() == 2 && kind == "standing") {
    record.standing.insert(plain_path_in(value));
  } else if (words.size() == 3 && kind == "named") {
    record.named[plain_path_in(words[2])].push_back(value);
  } else if (kind == "version:") {
    if (value != std::to_string(kRecordVersion)) throw_error("version ", value, " needs a newer anyccl");
  } else if (kind == "commit:") {
    record.commit = percent_decode(value);
  } else if (kind == "source:") {
    record.source = value == "." ? "" : plain_path_in(value);
  } else if (kind == "destination:") {
    record.destination = plain_path_in(value);
  } else if (kind == "patches:") {
    record.knows_patches = false;
  } else {
    throw_error("this line is damaged; restore the file from version control");
  }
}

}  // namespace

StageRecord StageRecord::parse(const std::string& text, const std::string& origin) {
  StageRecord record;
  size_t number = 0;
  for (const std::string& line : base::split(clean_text(text, origin), '\n')) try {
      ++number;
      if (!base::trim(line).empty() && line[0] != '#') take_line(record, base::split(base::trim(line), ' '));
    } catch (const ReleaseError& error) {
      throw_error(origin, ":", number, ": ", error.what());
    }
  if (record.destination.empty()) throw_error(origin, " names no destination; restore it from version control");
  return record;
}

std::string StageRecord::text() const {
  std::string text =
      base::concat("# What `anyccl snapshot verify` compares this stage with. Do not edit.\nversion: ", kRecordVersion,
                   "\ncommit: ", percent_encode(commit, "/+"), "\nsource: ", source.empty() ? "." : path_word(source),
                   "\ndestination: ", path_word(destination), knows_patches ? "\n" : "\npatches: unknown\n");
  for (const auto& [path, version] : files) text += entry_line("file", path, version);
  for (const auto& [path, version] : accepted) text += entry_line("accepted", path, version);
  for (const auto& [path, version] : carried) text += entry_line("carried", path, version);
  for (const std::string& path : standing) text += "standing " + path_word(path) + "\n";
  for (const auto& [path, places] : named) {
    for (const std::string& place : places) text += base::concat("named ", place, " ", path_word(path), "\n");
  }
  for (const auto& [id, stored] : stored_as) text.append("stored-as ").append(id).append(" ").append(stored) += '\n';
  return text;
}

}  // namespace anyccl::release::snapshot
