#pragma once

#include <optional>

#include "runtime/node/node_group.hpp"

namespace anyccl::runtime {

// Finds out whether a shrink can still succeed. Not all ranks take part in a shrink, and it runs after the first fault,
// so neither the call records nor the node group's fault can tell. Each rank publishes a ShrinkRecord instead: the call
// that it has made and whom it keeps, and then how that has ended.
//
// Two ranks that wait in different shrinks and keep each other would wait for ever, so that is a mismatch. If only one
// keeps the other there is no mismatch, since the other may come to that shrink next.
//
// A published failure ends the same shrink on the other ranks, but must not end their next try as well. So the records
// carry the number of the attempt. A rank heeds a failure only if that is not from an earlier attempt than its own, and
// its next try gets a higher number. That try would overwrite the failure, so it first gives the others a moment to
// read it. A rank may have missed the others' earlier attempts, so it takes over the number of those that wait for it.
class ShrinkWatch {
 public:
  // `kept` are the members that the shrink may need.
  ShrinkWatch(NodeGroup& parent, const Signature& signature, const MemberSet& kept);
  ShrinkWatch(const ShrinkWatch&) = delete;
  ShrinkWatch& operator=(const ShrinkWatch&) = delete;
  ~ShrinkWatch() { stop_waiting(); }

  // Call this once the ranks have agreed on who is left. From then on, one of them that is gone is a fault.
  void keep_only(const MemberSet& kept);
  // Call this once all kept members have come.
  void stop_waiting();
  void publish_failure(const Failure& failure);

  // Returns the reason why the shrink cannot succeed, if there is one.
  std::optional<Failure> find_fault();

 private:
  void catch_up();
  bool have_all_failed() const;
  std::optional<Failure> conflict_with(size_t member, bool has_lost_a_member) const;
  std::optional<Failure> collective_instead(size_t member) const;
  void publish() const { parent_.member(parent_.me()).shrink.write(record_); }

  NodeGroup& parent_;
  ShrinkRecord record_;
  bool needs_all_;
};

}  // namespace anyccl::runtime
