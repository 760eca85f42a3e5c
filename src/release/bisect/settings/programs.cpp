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

bool is_interpreter(const std::string& word) {
  static const Regex interpreter(R"((?:^|/)(?:(?:ba|da|k|z)?sh|bats|python[\d.]*|pytest|perl|ruby|node|source|\.)$)");
  return interpreter.is_found_in(word);
}

// Only files that look like programs count, because the command may write any other file itself. `before` is the
// preceding word of the command, not counting options.
bool is_program(const fs::path& path, const std::string& before) {
  static const Regex source(R"(\.(?:sh|bash|bats|py|pl|cmake|c|cc|cpp|cu|hip)$)");
  std::error_code unreadable;
  if (!fs::is_regular_file(path, unreadable) || access(path.c_str(), R_OK) != 0) return false;
  return access(path.c_str(), X_OK) == 0 || source.is_found_in(path.string()) || is_interpreter(before) ||
         begins_with(path, "#!");
}

// Follows the words of a command, and collects the scripts that stand in the place of a program.
class ScriptFinder {
 public:
  void take(const std::string& word) {
    static const Regex separator(R"(^[;&|()`\n]$)");
    // These words may come before the program: keywords, wrappers, their options and numbers, and assignments.
    static const Regex prelude(R"(^(?:if|then|elif|else|while|until|do|!|\{|exec|time|pipefail|-.*|[\d.]+[smh]?|\w+=.*)"
                               R"(|(?:.*/)?(?:env|timeout|nice|nohup|stdbuf|taskset|numactl|mpirun|mpiexec|srun))$)");
    if (separator.is_found_in(word)) {
      awaits_program_ = true;
      before_.clear();
    } else if (before_ == "cd") {
      folder_ /= word;
      before_.clear();
    } else if (awaits_program_ && is_interpreter(word)) {
      before_ = word;
    } else if (awaits_program_ && !prelude.is_found_in(word)) {
      // A program without a slash is looked up in PATH.
      if (!before_.empty() || word.find('/') != std::string::npos) add(word);
      awaits_program_ = false;
      before_ = word == "cd" ? word : "";
    }
  }

  bool awaits_program() const { return awaits_program_; }
  const Names& scripts() const { return scripts_; }

 private:
  // A subshell may have undone a cd, so the word is also tried on its own.
  void add(const std::string& word) {
    for (const fs::path& path : {folder_ / word, fs::path(word)}) {
      if (!is_program(path, before_) || is_binary(path)) continue;
      scripts_.push_back(path.string());
      return;
    }
  }

  bool awaits_program_ = true;
  std::string before_;  // The interpreter, or the cd, that the next word belongs to.
  fs::path folder_;
  Names scripts_;
};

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

Names scripts_run_by(const Names& command) {
  static const Regex shell_option(R"(^-[a-z]*c$)");
  static const Regex shell_token(R"(([;&|()`\n]|(?:'[^']*'|"[^"]*"|[^\s;&|()`<>'"])+))");
  ScriptFinder finder;
  bool is_shell_text = false;
  for (const std::string& argument : command) {
    if (is_shell_text) {
      finder.take(";");
      for (const std::string& token : shell_token.captures_in(argument))
        finder.take(base::replace_all(base::replace_all(token, "'", ""), "\"", ""));
    } else {
      finder.take(argument);
    }
    is_shell_text = finder.awaits_program() && shell_option.is_found_in(argument);
  }
  return finder.scripts();
}

}  // namespace anyccl::release::bisect
