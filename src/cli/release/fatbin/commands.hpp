// What the fatbin commands share.
#pragma once

#include "cli/release/commands.hpp"
#include "release/fatbin/code.hpp"

namespace anyccl::cli {

Command fatbin_list_command();
Command fatbin_prune_command();

// Does what items_of() does, but refuses lists that have no item at all.
Names nonempty_list(const Names& given);

// GPUs, and families of them, as the command line names them.
struct GpuArguments {
  Flag table_flag();
  // Throws a UsageError for a name that is neither.
  std::vector<release::fatbin::GpuFamily> families() const;
  // Returns the names with each family of the table replaced by its targets. Other names stay as they are.
  Names targets() const;
  // Returns the files that these arguments make the command read.
  Names inputs() const { return table.empty() ? Names() : Names{table}; }

  Names names;
  std::string table;
};

// Names the place of embedded code in a message.
inline std::string section_text(const std::string& section) { return section.empty() ? "other data" : section; }

}  // namespace anyccl::cli
