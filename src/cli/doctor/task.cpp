#include "cli/doctor/task.hpp"

#include <unistd.h>

#include <mutex>

#include "base/files.hpp"

namespace anyccl::cli::doctor {

std::string encode_task(const Task& task) {
  return Json::array({task.name, task.device, task.backend, task.gpus, task.ranks, task.threads, task.quick,
                      task.deadline_factor, task.effort, task.id})
      .dump();
}

Task decode_task(const std::string& text) {
  const Json fields = Json::parse(text);
  return {fields.at(0), fields.at(1), fields.at(2), fields.at(3), fields.at(4),
          fields.at(5), fields.at(6), fields.at(7), fields.at(8), fields.at(9)};
}

void write_record(const char* key, const Json& value) {
  static std::mutex mutex;
  const std::string record = Json::object({{key, value}}).dump(-1, ' ', false, Json::error_handler_t::replace);
  const std::lock_guard lock(mutex);
  base::write_all(STDOUT_FILENO, std::string(kRecordMark) + record + "\n");
}

}  // namespace anyccl::cli::doctor
