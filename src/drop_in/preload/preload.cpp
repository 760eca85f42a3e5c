// The one library that `anyccl exec` puts in LD_PRELOAD. It brings the drop-in into those processes that may use NCCL
// or RCCL, and does nothing in the others.
//
// The drop-in has the real library's soname, and must be loaded before it. Which real library a process would load
// depends on the process: a job's script may start the Python of any environment. So each process decides for itself.
// - A program that links the library has it loaded by the time this constructor runs. It starts itself again, before
//   main(), with the drop-in for that very file at the front of LD_PRELOAD.
// - Any other program can get the library only through dlopen. Its first such call loads the drop-in for the library
//   that the process can be expected to take. A call that names the real library's file gets the drop-in for that file.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/scope_exit.hpp"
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

void say_not_loaded(const std::exception& error) {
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
  const std::optional<RealLibrary> named = named_library();
  set_preload(copy_for(named && named->product == linked->product ? *named : *linked) + ":" + preload);
  const base::ScopeExit restore([&] { set_preload(preload); });
  start_again(arguments);
} catch (const std::exception& error) {
  say_not_loaded(error);
}

void wrap_expected_library(const std::string& opened) {
  if (loaded_library()) return;
  std::optional<RealLibrary> real = named_library();
  // A program that opens the library itself needs no guess, and the others' libraries will find that one.
  if (!real && product_of(opened) != nullptr && opened.find('/') != std::string::npos) return;
  if (!real) real = expected_library(program_invocation_name, opened);
  // A library that cannot be loaded here may be one that the program never wants. If it does, it gets its own error.
  if (real && next_dlopen(copy_for(*real).c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) dlerror();
}

// vLLM and SGLang open the file that their variable names, whatever it is called.
const Product* product_for(const std::string& name) {
  if (const Product* const product = product_of(name)) return product;
  const bool is_named =
      name == base::environment("VLLM_NCCL_SO_PATH") || name == base::environment("SGLANG_NCCL_SO_PATH");
  return is_named ? product_of("libnccl.so") : nullptr;
}

// Returns what dlopen is to open in place of `name`.
[[gnu::noinline]] const char* redirect(const char* name, int flags) noexcept try {
  static std::atomic<bool> has_begun = false;
  // Python's own modules never need the library, and many programs in Python import nothing else.
  if (name == nullptr || (flags & RTLD_NOLOAD) != 0 || std::strstr(name, "/lib-dynload/") != nullptr) return name;
  // No thread may wait here for another, since it may be in a constructor and hold the loader's lock.
  if (!has_begun.exchange(true)) wrap_expected_library(name);
  const Product* const product = product_for(name);
  if (product == nullptr) return name;
  if (std::strchr(name, '/') == nullptr) {
    const std::optional<RealLibrary> loaded = loaded_library();
    return loaded && loaded->product == product && is_copy(loaded->path) ? product->soname : name;
  }
  // The loader keeps no pointer to the name, but this function does not get to see the call end.
  return access(name, R_OK) == 0 ? strdup(copy_for({product, name}).c_str()) : name;
} catch (const std::exception& error) {
  say_not_loaded(error);
  return name;
}

}  // namespace
}  // namespace anyccl::drop_in

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name) The real dlopen searches the run paths of whoever calls it, so
// this must reach it by a tail call.
extern "C" [[gnu::visibility("default")]] void* dlopen(const char* name, int flags) noexcept {
  return anyccl::drop_in::next_dlopen(anyccl::drop_in::redirect(name, flags), flags);
}

// Without this, a program that is built with AddressSanitizer refuses to start beside any preloaded library.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() { return "verify_asan_link_order=0"; }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name)
