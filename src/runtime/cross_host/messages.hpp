// What hosts write to the channel. reporter.hpp describes who writes what.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/failure.hpp"
#include "runtime/node/arrivals.hpp"
#include "runtime/node/call_record.hpp"

namespace anyccl::runtime::cross_host {

// A host goes by its lowest rank.
using HostId = int32_t;

// One of a host's collectives. Its ranks have compared their calls among themselves, so any of them stands for all.
struct LoggedCall {
  uint64_t sequence = 0;  // Its place among the collectives, from 1.
  uint32_t history = 0;   // A hash of all collectives up to and including this one.
  int32_t rank = 0;
  Signature signature{};
};

// A rank has `left` if it has destroyed the communicator or exited normally.
enum class RankState : uint32_t { running, stopped, dead, left };

struct RankReport {
  int32_t rank = 0;
  int32_t job_rank = 0;
  int32_t pid = 0;
  RankState state = RankState::running;
  uint64_t collectives = 0;
  uint64_t last_collective = 0;  // The number of its newest collective among all its calls.
  uint64_t finished = 0;         // The number of the newest call that has finished.
  uint64_t waiting_ms = 0;       // How long its queued work has made no progress.
  RecordedCall last{};           // Its number is 0 if there is none.

  bool is_gone() const { return state == RankState::dead || state == RankState::left; }
  bool has_open_call() const { return finished < last.number; }
  bool has_open_collective() const { return finished < last_collective; }
  // This may be too few, since any of its unfinished calls could be a collective.
  uint64_t finished_collectives() const {
    return collectives - std::min(collectives, last_collective - std::min(last_collective, finished));
  }
};

struct HostReport {
  uint64_t beat = 0;  // It differs in each report that the host writes.
  std::string name{};
  std::vector<RankReport> ranks{};  // They are in ascending order, and there is at least one.
  std::vector<int32_t> awaited{};   // The other ends of the sends and receives that its ranks are waiting in.
  LoggedCall newest{};
  uint64_t agreed = 0;              // The host has found that it agrees with the judge up to this collective.
  bool differs = false;             // It has found that it disagrees with the judge.
  std::vector<LoggedCall> calls{};  // It sends these only if the summary asks for them.

  std::vector<Arrival> arrivals{};  // Each is in two reports, since the judge may miss one.

  HostId id() const { return ranks.front().rank; }
  bool is_over() const;
};

struct Summary {
  uint64_t beat = 0;
  HostId judge = 0;
  bool is_last = false;          // The judge has left.
  LoggedCall newest{};           // That of the judge's own host.
  uint64_t agreed = 0;           // All hosts agree up to this collective.
  std::vector<HostId> asked{};   // These hosts are to send their calls.
  std::vector<HostId> silent{};  // A few of the hosts that have stopped reporting.
  // The ranks that the others are waiting for, in the words of a timeout's message.
  std::optional<Failure> holdup{};
  LateRanks late{};
};

std::string encode(const HostReport& report);
std::string encode(const Summary& summary);
std::string encode(const Failure& verdict);

// These return nothing for bytes that encode() of this version has not written.
std::optional<HostReport> decode_report(std::string_view bytes);
std::optional<Summary> decode_summary(std::string_view bytes);
std::optional<Failure> decode_verdict(std::string_view bytes);

}  // namespace anyccl::runtime::cross_host
