// What git does to a stage that is committed and checked out again. A snapshot's own .gitignore and .gitattributes
// files outrank any that could be put above them.
#pragma once

#include <set>

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// For a stage's .gitattributes.
inline const std::string kAttributes =
    "# Git must keep these files as they are.\n* -text -ident -working-tree-encoding -export-ignore -export-subst\n";

// Those that `git add` would leave out, below the stage's folder. None if the stage as a whole is not meant for git.
std::set<std::string> ignored_files(const Site& site, const std::string& stage);
// Marks the ignored files of the snapshot as to be added, with `git add --intent-to-add`. Returns how many.
size_t announce_ignored_files(const Site& site, const std::string& stage);

// The .gitattributes files that would have git take the blobs, which are UTF-8, for text in another encoding.
Names encoding_rule_files(const Stage& stage);

// Fills in `record.stored_as`.
void note_conversions(Stage& stage);
// A file that differs from the record only as its attributes demand counts as the recorded one.
void overlook_conversions(const Site& site, Stage& stage);

}  // namespace anyccl::release::snapshot
