// Compilers make some names unique with a hash of the command line or with their process id. Such hashes differ between
// builds of the same code, so the comparison ignores them.
#pragma once

#include <string>
#include <string_view>

namespace anyccl::release::fatbin {

bool may_hold_hash(std::string_view text);
// Returns the text with each such hash replaced by '#'.
std::string without_hashes(std::string_view text);

inline bool is_text(char c) { return (c >= ' ' && c <= '~') || c == '\n' || c == '\t'; }

std::string demangled(std::string_view symbol);

}  // namespace anyccl::release::fatbin
