// The one library that `anyccl exec` puts in LD_PRELOAD. It brings the drop-in into those processes that may use NCCL
// or RCCL, and does nothing in the others.
//
// The drop-in has the real library's soname, and must be loaded before it. Which real library a process would load
// depends on the process: a job's script may start the Python of any environment. So each process decides for itself.
// - A program that links the library has it loaded by the time this constructor runs. It starts itself again, before
//   main(), with the drop-in for that very file at the front of LD_PRELOAD.
// - Any other program can get the library only through dlopen. Before each such call, this works out whether it would
//   load the library, and from which file, and loads the drop-in for that file first.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/scope_exit.hpp"
#include "drop_in/offered_channel.hpp"
#include "drop_in/preload/copy.hpp"
#include "drop_in/say.hpp"

namespace anyccl::drop_in {
namespace {

constexpr std::string_view kPreload = "LD_PRELOAD=";

void* next_dlopen(const char* name, int flags) noexcept {
  static std::atomic<void*> next = nullptr;
  if (next.load() == nullptr) next.store(dlsym(RTLD_NEXT, "dlopen"));
  return reinterpret_cast<decltype(&dlopen)>(next.load())(name, flags);
}

std::atomic<bool> has_said_not_loaded = false;

void say_not_loaded(const std::exception& error) {
  if (has_said_not_loaded.exchange(true)) return;
  say(base::concat("the drop-in is not loaded, so nothing is checked in ", program_invocation_short_name, ": ",
                   error.what()));
}

// A shell replaces setenv with a function that works only after its main() has begun, so this edits the list itself.
void set_preload(const std::string& value) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(kPreload)) *entry = strdup((std::string(kPreload) + value).c_str());
  }
}

[[noreturn]] void start_again(char** arguments) {
  if (getauxval(AT_BASE) == 0) throw std::runtime_error("it was started through the dynamic loader");
  // The path under which the program was started gives the process its name, but for a script it is not the program.
  const auto* const started_as =
      reinterpret_cast<const char*>(getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
  std::error_code ignored;
  execv(std::filesystem::equivalent(started_as, program, ignored) ? started_as : program.c_str(), arguments);
  base::throw_errno("cannot start ", program.string(), " again");
}

[[gnu::constructor]] void wrap_linked_library(int /*count*/, char** arguments) try {
  const std::optional<RealLibrary> linked = loaded_library();
  if (!linked) return;
  const std::string preload = base::environment("LD_PRELOAD").value_or("");
  const size_t first_ends = preload.find(':');
  // This is the second start. The program's children may need another library.
  if (first_ends != std::string::npos && is_copy(preload.substr(0, first_ends)))
    return set_preload(preload.substr(first_ends + 1));
  if (is_copy(linked->path)) return;
  if (preload.empty()) throw std::runtime_error("LD_PRELOAD is not set");
  set_preload(copy_for(named_library(*linked->product).value_or(*linked)) + ":" + preload);
  const base::ScopeExit restore([&] { set_preload(preload); });
  start_again(arguments);
} catch (const std::exception& error) {
  say_not_loaded(error);
}

// vLLM and SGLang open the file that their variable names, whatever it is called.
std::optional<NeededLibrary> named_by_an_engine(const std::string& name) {
  const bool is_named =
      name == base::environment("VLLM_NCCL_SO_PATH") || name == base::environment("SGLANG_NCCL_SO_PATH");
  if (!is_named || product_of(name) != nullptr || access(name.c_str(), R_OK) != 0) return std::nullopt;
  return NeededLibrary{product_of("libnccl.so"), name, name};
}

// Returns the drop-in that must stand in for the library, unless the program is to get what it would without us.
std::optional<std::string> drop_in_for(const NeededLibrary& needed) {
  if (const std::optional<RealLibrary> named = named_library(*needed.product)) return copy_for(*named);
  const std::optional<RealLibrary> loaded = loaded_library(needed.product);
  if (loaded && needed.name.find('/') == std::string::npos)
    return is_copy(loaded->path) ? std::optional(loaded->path) : std::nullopt;
  return needed.path ? std::optional(copy_for({needed.product, *needed.path})) : std::nullopt;
}

// Returns what dlopen is to open in place of `name`.
[[gnu::noinline]] const char* redirect(const char* name, int flags, const void* caller) noexcept try {
  if (name == nullptr || (flags & RTLD_NOLOAD) != 0) return name;
  std::optional<NeededLibrary> needed = named_by_an_engine(name);
  if (!needed) needed = library_needed_by(name, caller);
  const std::optional<std::string> drop_in = needed ? drop_in_for(*needed) : std::nullopt;
  if (!drop_in) return name;
  // The loader keeps no pointer to the name, but this function does not get to see the call end.
  if (needed->name == name) return strdup(drop_in->c_str());
  // Under another name than its soname, the loader finds the real file, and only a global drop-in comes before that. If
  // the library does not load, the program gets its own error for that.
  next_dlopen(drop_in->c_str(), RTLD_LAZY | (needed->name == needed->product->soname ? RTLD_LOCAL : RTLD_GLOBAL));
  return name;
} catch (const std::exception& error) {
  say_not_loaded(error);
  return name;
}

// The search may differ from the loader's, which knows more variables in run paths. It must not do so in silence.
[[gnu::destructor]] void warn_of_missed_library() try {
  const std::optional<RealLibrary> loaded = loaded_library();
  if (loaded && !is_copy(loaded->path) && !has_said_not_loaded.load())
    say(base::concat(program_invocation_short_name, " has loaded ", loaded->path,
                     " in a way that the drop-in has missed; name that file in ", loaded->product->variable));
} catch (const std::exception&) {
  return;
}

}  // namespace
}  // namespace anyccl::drop_in

extern "C" {
[[gnu::visibility("default")]] anyccl::drop_in::OfferedChannel anyccl_exec_channel = nullptr;
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name) The real dlopen searches the run paths of whoever calls it, so
// this must reach it by a tail call.
extern "C" [[gnu::visibility("default")]] void* dlopen(const char* name, int flags) noexcept {
  return anyccl::drop_in::next_dlopen(anyccl::drop_in::redirect(name, flags, __builtin_return_address(0)), flags);
}

// Without this, a program that is built with AddressSanitizer refuses to start beside any preloaded library.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() { return "verify_asan_link_order=0"; }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name)
