// Deals with what git does to a stage that is committed and checked out again: it may ignore files or convert them. A
// snapshot's own .gitignore and .gitattributes files take precedence over any that could be put above them.
#pragma once

#include <set>

#include "release/snapshot/stage.hpp"

namespace anyccl::release::snapshot {

// The content of a stage's .gitattributes.
inline const std::string kAttributes =
    "# Git must keep these files as they are.\n* -text -ident -working-tree-encoding -export-ignore -export-subst\n";

// Returns the files that `git add` would leave out, relative to the stage's folder. It returns none if the whole stage
// is ignored, since it is then not meant for git.
std::set<std::string> ignored_files(const Layout& layout, const std::string& stage);
// Runs `git add --intent-to-add` on the snapshot's ignored files, so that they get committed. Returns how many there
// are.
size_t intend_to_add_ignored_files(const Layout& layout, const std::string& stage);

// Returns the .gitattributes files that set a working-tree-encoding. Git would then take the frozen files, which are
// UTF-8, for text in another encoding.
Names encoding_rule_files(const SnapshotStage& stage);

// Fills in `record.stored_as`, for the files that git would store with other content.
void record_conversions(SnapshotStage& stage);
// Treats a file as unchanged if it differs from the record only by a conversion that its attributes ask for.
void ignore_conversions(const Layout& layout, SnapshotStage& stage);

}  // namespace anyccl::release::snapshot
