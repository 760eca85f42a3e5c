#include "runtime/backends/shm/stored_tuning.hpp"

#include <filesystem>

#include "base/cache_folder.hpp"
#include "base/files.hpp"
#include "runtime/backend/agreement.hpp"
#include "runtime/core/tuning_files.hpp"
#include "runtime/node/faults.hpp"

namespace anyccl::runtime::shm {
namespace {

constexpr std::string_view kHeading = "anyccl-cpu-tuning 1";

std::optional<std::string> tuning_folder() {
  const std::optional<std::string> folder = base::cache_folder();
  return folder ? std::optional(*folder + "/tuning/cpu") : std::nullopt;
}

std::string describe_setup(const NodeGroup& node) {
  return base::concat(node.size(), node.oversubscribed() ? " oversubscribed" : "", " ranks on ", processor_name());
}

Tuning with_table(Tuning tuning, size_t ranks, const std::string& path) {
  const std::optional<std::string> text = read_tuning_file(path);
  if (!text) return tuning;
  bool has_heading = false;
  size_t number = 0;
  for (const std::string& whole_line : lines_of_tuning_file(*text)) {
    const std::string place = base::concat(path, ", line ", ++number, ",");
    const std::string line(base::trim(std::string_view(whole_line).substr(0, whole_line.find('#'))));
    if (line.empty()) continue;
    if (std::exchange(has_heading, true)) {
      tuning = with_changes(tuning, ranks, line, place.c_str());
    } else if (line != kHeading) {
      fail(ANYCCL_INVALID_ARGUMENT, place, " is not '", kHeading, "'; delete the file");
    }
  }
  return tuning;
}

Tuning with_stored(const Tuning& tuning, const NodeGroup& node) {
  // Most machines have no such folder, and then the processor's name is not needed.
  const std::optional<std::string> folder = tuning_folder();
  if (std::error_code error; !folder || !std::filesystem::exists(*folder, error)) return tuning;
  return with_table(tuning, node.size(), *folder + "/" + tuning_file_name(describe_setup(node)));
}

}  // namespace

// x86 gives a model's name, and Arm only numbers. Virtual machines often give many models one name.
std::string processor_name() {
  constexpr size_t kFirstProcessor = 1024;
  const std::string text = base::read_file("/proc/cpuinfo", kFirstProcessor).value_or("");
  std::vector<std::string> parts;
  for (const std::string& line : base::split(text.substr(0, text.find("\n\n")), '\n')) {
    const size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    const std::string_view key = base::trim(std::string_view(line).substr(0, colon));
    const std::string_view value = base::trim(std::string_view(line).substr(colon + 1));
    if (key == "model name") parts.emplace(parts.begin(), value);
    if (key == "cpu family" || key == "model" || key == "CPU implementer" || key == "CPU part")
      parts.push_back(base::concat(key, " ", value));
  }
  return base::join(parts, ", ");
}

Tuning agree_on_tuning(NodeGroup& node, const std::string& overrides) {
  const std::string activity = creation_activity(node);
  return Agreement(node, activity.c_str()).gather([&] {
    if (node.me() != 0) return Tuning{};
    const Tuning stored = with_stored(default_tuning(node.size(), node.oversubscribed()), node);
    return with_changes(stored, node.size(), overrides, kTuningVariable);
  })[0];
}

std::string store_tuning(const NodeGroup& node, const std::string& changes) {
  const std::optional<std::string> folder = tuning_folder();
  if (!folder) fail(ANYCCL_UNAVAILABLE, "there is no folder for the table; set ANYCCL_CACHE_DIR");
  std::string text = base::concat(kHeading, "\n# ", describe_setup(node), "\n");
  for (const std::string& change : base::split(changes, ',')) text += change.empty() ? "" : change + "\n";
  std::string path = *folder + "/" + tuning_file_name(describe_setup(node));
  std::filesystem::create_directories(*folder);
  base::replace_file(path, text);
  return path;
}

std::vector<StoredTuning> stored_tunings() {
  std::vector<StoredTuning> tables;
  const std::optional<std::string> folder = tuning_folder();
  if (!folder) return tables;
  for (const std::string& path : base::find_paths(*folder, "*.txt")) {
    try {
      with_table({}, 1, path);
      tables.push_back({path, ""});
    } catch (const Failure& failure) {
      tables.push_back({path, failure.what()});
    }
  }
  return tables;
}

}  // namespace anyccl::runtime::shm
