#pragma once

#include <memory>
#include <span>
#include <string>

#include "runtime/comm/call.hpp"
#include "runtime/comm/checks.hpp"
#include "runtime/gpu/device.hpp"
#include "runtime/team/team.hpp"

namespace anyccl::runtime {

class Agreement;
class Backend;
struct Region;

struct GroupedCall {
  Backend* backend;
  Call call;
};

// Runs the calls of one group that belong to back ends which can progress together.
class GroupRunner {
 public:
  virtual ~GroupRunner() = default;
  // Runners go in this order on every rank. Work that is only queued goes first, so that it overlaps with the rest.
  enum class Order { own_kernels, library, blocking };
  virtual Order order() const = 0;
  // The calls come in the order in which they were made, and point into one array. May reorder `calls`.
  virtual void run(std::span<const GroupedCall*> calls) = 0;
};

// Memory from anyccl_alloc. It may outlive the back end that made it.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void* data() const = 0;
};

// One way to run collectives. It gets only calls that have passed check_call(), and records them in its team.
class Backend {
 public:
  explicit Backend(std::shared_ptr<Team> team) : team_(std::move(team)) {}
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  Team& team() const { return *team_; }
  const std::shared_ptr<Team>& shared_team() const { return team_; }

  virtual const char* name() const = 0;
  virtual std::string description() const = 0;
  virtual Device& device() const { return host_device(); }

  // The back end that takes this call: this one, or one that it is made of.
  virtual Backend& route(const Call& /*call*/) { return *this; }
  // Whether run() also does the call's norm.
  virtual bool fuses(const Call& /*call*/) const { return false; }
  // Refuses what this back end cannot do.
  virtual void check(const Call& /*call*/, BufferSizes /*sizes*/) const {}
  virtual void run(const Call& call) = 0;
  virtual GroupRunner& group_runner() = 0;
  virtual void wait(void* stream) = 0;
  // From any thread: makes a fault of what its kernels have just reported.
  virtual void heed_reports() {}
  // From any thread, once the team has been told.
  virtual void after_abort() {}

  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;
  virtual void register_buffer(void* /*buffer*/, size_t /*bytes*/) {}
  virtual void deregister_buffer(void* /*buffer*/) {}

  // Collective. Symmetric memory as a window of the vendor's library.
  virtual std::shared_ptr<Region> open_window(Agreement& agreement, size_t bytes);
  // Calls on buffers within it may skip their copies.
  virtual void offer_symmetric(const std::shared_ptr<const Region>& /*region*/) {}

  // Collective. Gives the back end of a communicator split from this one, which holds `ranks` of this one in order. A
  // rank with no colour passes no team and gets nothing.
  virtual std::unique_ptr<Backend> split(std::shared_ptr<Team> team, int color, const std::vector<int>& ranks) = 0;

 private:
  std::shared_ptr<Team> team_;
};

// All-gathers a few bytes of host memory through the back end, and waits.
void exchange_bytes(Backend& backend, const void* mine, void* all, size_t bytes_per_rank, int size);

}  // namespace anyccl::runtime
