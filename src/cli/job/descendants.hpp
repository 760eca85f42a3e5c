// The processes below this one, wherever their wrappers have put them.
#pragma once

#include <sys/types.h>

#include <vector>

namespace anyccl::cli {

struct Descendant {
  pid_t pid;
  pid_t group;
};

// Makes this process the parent of any descendant whose own parent ends. No process can then leave the tree, and the
// tree is empty exactly when this process has no children.
void adopt_orphans();

// Lists the descendants that /proc shows, except for those of the children in `skipped`, and those children themselves.
std::vector<Descendant> descendants(const std::vector<pid_t>& skipped = {});

// Kills and reaps what descendants(skipped) lists. It gives up on a process that will not die within some seconds.
void kill_descendants(const std::vector<pid_t>& skipped = {});

}  // namespace anyccl::cli
