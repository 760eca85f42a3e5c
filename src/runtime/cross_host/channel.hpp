#pragma once

#include <memory>
#include <optional>
#include <string>

#include "anyccl/channel.h"

namespace anyccl::runtime::cross_host {

// A key-value store that all hosts of a job can reach. Any function may block or throw, and any thread may call it.
class Channel {
 public:
  virtual ~Channel() = default;

  virtual std::string name() const = 0;
  // A store may be served by the job's first rank, and end with it.
  virtual bool outlives_ranks() const { return false; }
  virtual void put(const std::string& key, const std::string& value) = 0;
  virtual std::optional<std::string> get(const std::string& key) = 0;
  virtual void remove(const std::string& key) = 0;
};

// Each key is a file in that folder.
std::shared_ptr<Channel> make_folder_channel(const std::string& folder);
std::shared_ptr<Channel> make_callers_channel(const anyccl_channel& given);

}  // namespace anyccl::runtime::cross_host
