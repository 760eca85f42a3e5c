#include "runtime/comm/trace.hpp"

#include <fcntl.h>

#include <cstdlib>
#include <set>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/kept_descriptor.hpp"
#include "base/mutexes.hpp"
#include "runtime/core/json_text.hpp"
#include "runtime/core/log.hpp"

namespace anyccl::runtime {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kOpening = R"([{"name":"anyccl","ph":"M","pid":0,"args":{"format_version":1}})";
constexpr std::string_view kClosing = "\n]\n";

// Each process appends its events in blocks, and leaves the file as valid JSON after each block. Two bytes of the file
// serve as locks. A process holds the first while it writes. All processes that trace share the second, so the one that
// can take it alone knows that it is the first of its job, and empties the file.
class TraceFile {
 public:
  explicit TraceFile(const std::string& path) : file_(open_file(path)) {
    lock(kWriter, F_WRLCK, F_SETLKW);
    if (lock(kPresence, F_WRLCK, F_SETLK) || lseek(file_.get(), 0, SEEK_END) == 0) {
      if (ftruncate(file_.get(), 0) != 0 || !base::write_all(file_.get(), base::concat(kOpening, kClosing))) {
        base::throw_errno("cannot write ", path, " (ANYCCL_TRACE)");
      }
    }
    lock(kPresence, F_RDLCK, F_SETLK);
    lock(kWriter, F_UNLCK, F_SETLK);
  }

  bool inherited() const { return owner_.forked_since(); }

  void add(const NodeGroup& node, const std::string& name, const JsonText& arguments, std::chrono::nanoseconds start,
           std::chrono::nanoseconds length) {
    const int rank = node.info().job_rank;
    const auto track = static_cast<int>(node.header().id % 1'000'000'000);
    const std::unique_lock guard(mutex_, std::try_to_lock);
    if (!guard) return;
    if (named_tracks_.emplace(rank, track).second) {
      const auto name_it = [&](const char* what, const std::string& label) {
        append(JsonText::object({{"name", what},
                                 {"ph", "M"},
                                 {"pid", rank},
                                 {"tid", track},
                                 {"args", JsonText::object({{"name", label}})}})
                   .str());
      };
      name_it("process_name", base::concat("rank ", rank));
      name_it("thread_name",
              base::concat("rank ", node.info().rank, " of ", node.info().size, " in ", base::hex(node.header().id)));
    }
    // A double cannot hold nanoseconds since 1970.
    const auto microseconds = [](std::chrono::nanoseconds time) {
      return std::to_string(time.count() / 1000) + "." + std::to_string(1000 + time.count() % 1000).substr(1);
    };
    append(R"({"ph":"X","name":)" + JsonText(name).str() + R"(,"pid":)" + std::to_string(rank) + R"(,"tid":)" +
           std::to_string(track) + R"(,"ts":)" + microseconds(start) + R"(,"dur":)" + microseconds(length) +
           R"(,"args":)" + arguments.str() + "}");
    if (pending_.size() > size_t{1} << 20 || start + length - last_write_ > 100ms) {
      write_pending();
      last_write_ = start + length;
    }
  }

  void flush() {
    const std::unique_lock guard(mutex_, std::try_to_lock);
    if (guard) write_pending();
  }

 private:
  enum LockByte : off_t { kWriter, kPresence };

  static base::Descriptor open_file(const std::string& path) {
    base::Descriptor file = base::above_standard_streams(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!file) fail(ANYCCL_INVALID_ARGUMENT, "cannot write ", path, " (ANYCCL_TRACE): ", base::errno_text(errno));
    return file;
  }

  bool lock(LockByte byte, short type, int command) const {
    struct flock range = {};
    range.l_type = type;
    range.l_start = byte;
    range.l_len = 1;
    return TEMP_FAILURE_RETRY(fcntl(file_.get(), command, &range)) == 0;
  }

  void append(const std::string& event) { pending_.append(",\n").append(event); }

  void write_pending() {
    if (file_.get() < 0) {
      if (tracing.exchange(false)) log_line("the trace ends here, because the program has closed its descriptor");
      return pending_.clear();
    }
    // A rank that was stopped while it held the lock must not stop the others. They keep their events for a later try.
    for (int tries = 0; pending_.empty() || !lock(kWriter, F_WRLCK, F_SETLK); ++tries) {
      if (pending_.empty() || tries == 100) return;
      usleep(1000);
    }
    lseek(file_.get(), -std::ssize(kClosing), SEEK_END);
    if (!base::write_all(file_.get(), pending_.append(kClosing)))
      log_line("cannot write the trace: " + base::errno_text(errno));
    pending_.clear();
    lock(kWriter, F_UNLCK, F_SETLK);
  }

  base::KeptDescriptor file_;
  base::ProcessMark owner_;
  base::SkippableMutex mutex_{10s};  // The call of a signal handler that has interrupted the holder is left out.
  std::string pending_;
  std::chrono::nanoseconds last_write_{};
  std::set<std::pair<int, int>> named_tracks_;
};

std::atomic<TraceFile*> trace_file = nullptr;

}  // namespace

void open_trace() {
  const std::optional<std::string> path = base::environment("ANYCCL_TRACE");
  if (!path) return;
  static auto* const opening = new base::SignalBlockingMutex;
  const std::lock_guard lock(*opening);
  if (trace_file.load() != nullptr && !trace_file.load()->inherited()) return;
  if (trace_file.exchange(new TraceFile(*path)) == nullptr) std::atexit(flush_trace);
  tracing.store(true);
}

void flush_trace() noexcept try {
  TraceFile* const file = trace_file.load();
  if (file != nullptr && !file->inherited()) file->flush();
} catch (const std::exception& error) {
  log_line(error.what());
}

void run_traced(const NodeGroup& node, const std::string& name, const std::string& detail,
                const std::function<void()>& action) {
  TraceFile& file = *trace_file.load();
  if (file.inherited()) return action();
  // The start is on the wall clock, so that the tracks of different hosts line up.
  const std::chrono::nanoseconds start = std::chrono::system_clock::now().time_since_epoch();
  const base::Clock::time_point began = base::Clock::now();
  try {
    action();
  } catch (const std::exception& error) {
    file.add(node, name, JsonText::object({{"call", detail}, {"error", error.what()}}), start,
             base::Clock::now() - began);
    file.flush();
    throw;
  }
  const base::Clock::duration length = base::Clock::now() - began;
  file.add(node, name, JsonText::object({{"call", detail}}), start, length);
}

}  // namespace anyccl::runtime
