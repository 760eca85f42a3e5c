// A topology does not say which archives a stage makes. Some of its entries only switch a feature on, or are packed
// inside another artifact, and it names no components. So each job that pushes a stage leaves a record in the store.
#pragma once

#include "release/store/store.hpp"
#include "release/topology/topology.hpp"

namespace anyccl::release::store {

struct PushRecord {
  // The name depends on the families, so the jobs of a per-arch stage have a file each, and a rerun replaces its own.
  std::string file_name() const;

  std::string stage;
  Names archives;  // Each is NAME_COMPONENT_FAMILY, without an extension.
  Names absent;    // The stage's entries in the topology of which the build made nothing.
};

// Returns the record of a push of these archives, which are named NAME_COMPONENT_FAMILY, as the stage's. It lists only
// those that the stage produces. The `excluded` artifacts were built but are held back, so they do not count as absent.
PushRecord record_of(const topology::Topology& topology, const topology::BuildStage& stage, const Names& stems,
                     const Names& excluded);

// Write it before the archives, so that readers notice a push that stopped half way. It keeps the archives of the
// record that it replaces if they are among the store's `files`, because a job may push only some of them again.
void write_push_record(WritableStore& store, PushRecord record, const std::vector<StoredFile>& files);
// Reads those among the store's `files`.
std::vector<PushRecord> read_push_records(Store& store, const std::vector<StoredFile>& files);

}  // namespace anyccl::release::store
