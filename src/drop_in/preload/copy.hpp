// Makes the copy of the drop-in that wraps one real library.
//
// The copy names the real library by its path as a dependency. So a program that looks up a function which the drop-in
// does not know, by linking or by dlsym, finds the real one. The copy also hides each function that the real library
// lacks, because programs look functions up to learn what the library can do.
#pragma once

#include <string>

#include "drop_in/preload/search.hpp"

namespace anyccl::drop_in {

// Returns the path of the copy, which is kept in the cache folder or else among the temporary files. Given a copy, it
// returns that. It throws if the library is not NCCL or RCCL, or if no folder will do.
std::string copy_for(const RealLibrary& real);

bool is_copy(const std::string& path);

}  // namespace anyccl::drop_in
