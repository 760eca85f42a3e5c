#include "release/bisect/settings/programs.hpp"

#include <unistd.h>

#include <fstream>

#include "base/files.hpp"
#include "release/files/digest.hpp"
#include "release/support/regex.hpp"

namespace anyccl::release::bisect {
namespace {

namespace fs = std::filesystem;

bool begins_with(const fs::path& path, std::string_view start) {
  std::string found(start.size(), '\0');
  return std::ifstream(path).read(found.data(), std::ssize(found)) && found == start;
}

// Only files that look like programs count, because the command may write any other file itself. `before` is the
// preceding word of the command, not counting options.
bool is_program(const fs::path& path, const std::string& before) {
  static const Regex interpreter(R"((?:^|/)(?:(?:ba|da|k|z)?sh|bats|python[\d.]*|pytest|perl|ruby|node|source|\.)$)");
  static const Regex source(R"(\.(?:sh|bash|bats|py|pl|cmake|c|cc|cpp|cu|hip)$)");
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable) || access(path.c_str(), R_OK) != 0) return false;
  return access(path.c_str(), X_OK) == 0 || source.is_found_in(path.string()) || interpreter.is_found_in(before) ||
         begins_with(path, "#!");
}

}  // namespace

Programs programs_named_in(const Names& command) {
  static const Regex shell_word(R"(([^\s;&|()<>'"`=]+))");
  Programs programs;
  std::vector<fs::path> folders = {""};
  std::string before;
  const auto look_for = [&](const std::string& word) {
    for (const fs::path& folder : folders) {
      const std::string path = (folder / word).lexically_normal();
      if (!programs.contains(path) && is_program(path, before)) programs[path] = sha256_of(OpenFile(path));
    }
  };
  for (const std::string& argument : command) {
    look_for(argument);
    for (const std::string& word : shell_word.captures_in(argument)) {
      if (word.starts_with('-')) continue;
      look_for(word);
      // A subshell may have undone the previous cd, so try the folder both on its own and below the previous one.
      if (before == "cd") folders.insert(folders.end(), {word, folders.back() / word});
      before = word;
    }
  }
  return programs;
}

Programs programs_of(const BisectSettings& settings) {
  Programs programs = programs_named_in(settings.test.command);
  for (const std::string& command : {settings.builds.build, settings.builds.rebuild})
    programs.merge(programs_named_in({command}));
  return programs;
}

bool is_binary(const fs::path& path) { return begins_with(path, "\177ELF"); }

bool test_needs_source(const BisectSettings& settings) {
  const BuildSettings& builds = settings.builds;
  if (builds.tests_in_checkout || !builds.build.empty() || !builds.rebuild.empty()) return true;
  Names texts = settings.test.command;
  for (const auto& [path, hash] : programs_named_in(settings.test.command)) {
    if (!is_binary(path)) texts.push_back(base::read_file(path).value_or(""));
  }
  return std::ranges::any_of(
      texts, [](const std::string& text) { return text.find("ANYCCL_BISECT_SOURCE") != std::string::npos; });
}

Names command_for_checkout(Names command, const fs::path& checkout) {
  const Programs programs = programs_named_in(command);
  for (std::string& word : command) {
    const bool is_looked_up = &word == command.data() && word.find('/') == std::string::npos;
    if (!is_looked_up && programs.contains(fs::path(word).lexically_normal()) && !fs::exists(checkout / word))
      word = fs::absolute(word);
  }
  return command;
}

}  // namespace anyccl::release::bisect
