// The module anyccl._native. Its types are in python/anyccl/_native.pyi.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "python/communicator.hpp"
#include "python/faults.hpp"
#include "python/gpu_waiters.hpp"
#include "python/heap.hpp"
#include "python/requests.hpp"
#include "python/segments.hpp"
#include "python/torch_bridge.hpp"
#include "python/torch_threads.hpp"
#include "python/transport.hpp"

namespace anyccl::python {
namespace {

// Turns the fields of anyccl._communicator.Settings into anyccl_options.
class ReadOptions {
 public:
  explicit ReadOptions(nb::handle settings) : settings_(settings), all_gather_(settings.attr("all_gather")) {
    options_.device = text("device");
    options_.backend = text("backend");
    options_.id = text("id");
    options_.library = text("library");
    options_.rendezvous_dir = text("rendezvous_dir");
    options_.rank = field<int>("rank");
    options_.size = field<int>("size");
    options_.timeout = field<double>("timeout");
    options_.deterministic = field<bool>("deterministic") ? 1 : 0;
    options_.host_memory = field<bool>("host_memory") ? 1 : 0;
    options_.nccl_comm = reinterpret_cast<void*>(field<uintptr_t>("nccl_comm"));
    options_.mpi_comm = reinterpret_cast<const void*>(field<uintptr_t>("mpi_comm"));
    options_.interrupted = field<bool>("interrupts_any_thread") ? python_interrupts_any_thread : python_interrupts;
    options_.threads = field<size_t>("threads");
    lend_torch_threads(options_);
    if (!all_gather_.is_none()) {
      options_.all_gather = gather;
      options_.all_gather_context = this;
    }
  }

  const Options& get() const { return options_; }

 private:
  template <class Value>
  Value field(const char* name) const {
    return setting<Value>("init", settings_, name);
  }

  // The settings keep the string alive.
  const char* text(const char* name) const {
    return settings_.attr(name).is_none() ? nullptr : field<const char*>(name);
  }

  static int gather(void* context, const void* mine, void* all, size_t bytes) {
    const nb::gil_scoped_acquire gil;
    const auto& self = *static_cast<const ReadOptions*>(context);
    try {
      const nb::bytes gathered(self.all_gather_(nb::bytes(mine, bytes)));
      if (gathered.size() != bytes * static_cast<size_t>(self.options_.size)) return 1;
      std::memcpy(all, gathered.data(), gathered.size());
      return 0;
    } catch (nb::python_error& error) {
      error.restore();
      return 1;
    }
  }

  nb::handle settings_;
  nb::object all_gather_;
  Options options_;
};

using MaybeCommunicator = std::optional<NativeCommunicator>;

MaybeCommunicator adopt(anyccl_comm* comm) {
  return comm != nullptr ? MaybeCommunicator(Communicator(comm)) : std::nullopt;
}

std::vector<MaybeCommunicator> adopt_all(const std::vector<anyccl_comm*>& comms) {
  std::vector<MaybeCommunicator> adopted;
  adopted.reserve(comms.size());
  for (anyccl_comm* comm : comms) adopted.push_back(adopt(comm));
  return adopted;
}

NativeCommunicator create(nb::handle settings) {
  const ReadOptions options(settings);
  if (const nb::object carrier = settings.attr("transport"); !carrier.is_none()) {
    const anyccl_transport transport = transport_of(carrier);
    anyccl_comm* comm = nullptr;
    without_gil([&] { check(anyccl_comm_create_on_transport(&options.get(), &transport, &comm)); });
    return NativeCommunicator(Communicator(comm));
  }
  return NativeCommunicator(without_gil([&] { return Communicator(options.get()); }));
}

std::vector<MaybeCommunicator> create_all(nb::handle settings, const std::vector<std::string>& devices) {
  const ReadOptions options(settings);
  std::vector<const char*> names;
  names.reserve(devices.size());
  for (const std::string& device : devices) names.push_back(device.c_str());
  std::vector<anyccl_comm*> comms(devices.size());
  without_gil([&] {
    check(anyccl_comm_create_all(&options.get(), static_cast<int>(names.size()), names.data(), comms.data()));
  });
  return adopt_all(comms);
}

std::vector<MaybeCommunicator> split_all(const std::vector<std::tuple<NativeCommunicator*, int, int>>& requests) {
  std::vector<std::shared_ptr<Communicator>> in_use;
  std::vector<anyccl_comm*> parents;
  std::vector<int> colors;
  std::vector<int> keys;
  for (const auto& [comm, color, key] : requests) {
    parents.push_back(in_use.emplace_back(comm->use())->get());
    colors.push_back(color);
    keys.push_back(key);
  }
  std::vector<anyccl_comm*> comms(requests.size());
  const int size = static_cast<int>(comms.size());
  without_gil([&] { check(anyccl_comm_split_all(parents.data(), size, colors.data(), keys.data(), comms.data())); });
  return adopt_all(comms);
}

// Returns the enum value for which `name_of` gives that name.
template <class Enum>
Enum value_named(const char* (*name_of)(Enum), const char* what, const char* name) {
  for (int value = 0; const char* known = name_of(static_cast<Enum>(value)); ++value) {
    if (std::strcmp(name, known) == 0) return static_cast<Enum>(value);
  }
  refuse("available", std::string("there is no ") + what + " named '" + name + "'");
}

bool collective_available(const char* backend, const char* collective, const char* dtype, nb::handle op) {
  return available(backend, value_named(anyccl_collective_name, "collective", collective),
                   value_named(anyccl_dtype_name, "type", dtype), op_named("available", op));
}

// The report is returned as bytes, because the paths in it need not be UTF-8.
nb::bytes report(const char* (*make)()) {
  const char* const text = without_gil(make);
  if (text == nullptr) check(ANYCCL_SYSTEM_ERROR);
  return nb::bytes(text);
}

void define_communicator(nb::module_& module) {
  using Self = NativeCommunicator;
  nb::class_<Self>(module, "Communicator", nb::is_weak_referenceable())
      .def_prop_ro("rank", [](const Self& self) { return self.use()->rank(); })
      .def_prop_ro("size", [](const Self& self) { return self.use()->size(); })
      .def_prop_ro("backend", [](const Self& self) { return self.use()->backend(); })
      .def_prop_ro("device", [](const Self& self) { return self.use()->device(); })
      .def_prop_ro("description", [](const Self& self) { return text_of(self.use()->description()); })
      .def_prop_ro("is_in_use", [](const Self& self) { return self.is_in_use(); })
      .def("watch_faults", &Self::watch_faults)
      .def("note_use", &Self::note_use)
      .def("run", &Self::run, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("run_uneven", &Self::run_uneven, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg().none())
      .def("all_reduce_rms_norm_fp8", &Self::all_reduce_rms_norm_fp8, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("all_reduce_rms_norm", &Self::all_reduce_rms_norm, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("tune", &Self::tune)
      .def("wait", &Self::wait, nb::arg().none())
      .def("copy", &Self::copy, nb::arg(), nb::arg(), nb::arg().none())
      .def("set_registered", &Self::set_registered)
      .def("allocate", &Self::allocate)
      .def("create_stream", &Self::create_stream)
      .def("capture", &Self::capture)
      .def("split",
           [](const Self& self, int color, int key) {
             const auto parent = self.use();
             std::optional<Communicator> child = without_gil([&] { return parent->split(color, key); });
             return child ? MaybeCommunicator(std::move(*child)) : std::nullopt;
           })
      .def("shrink",
           [](const Self& self, const std::vector<int>& excluded) {
             const auto parent = self.use();
             return Self(without_gil([&] { return parent->shrink(excluded); }));
           })
      .def("check", [](const Self& self) { check(anyccl_comm_status(self.use()->get())); })
      .def("raise_known_fault", [](const Self& self) { check(anyccl_comm_known_fault(self.use()->get())); })
      // Once a call has returned the fault, libanyccl no longer passes it on to later calls of other communicators.
      .def("acknowledge_fault", [](const Self& self) { anyccl_comm_known_fault(self.use()->get()); })
      .def("set_timeout", [](const Self& self, double seconds) { self.use()->set_timeout(seconds); })
      .def("abort", [](const Self& self) { self.use()->abort(); })
      .def("close", [](Self& self) { self.close(); });

  nb::class_<NativeGraph>(module, "Graph")
      .def(
          "launch",
          [](const NativeGraph& self, const Self& comm, nb::handle stream) {
            comm.note_use();
            void* const handle = comm.stream_for(nb::none(), stream);
            without_gil([&] { self.graph->launch(handle); });
          },
          nb::arg(), nb::arg().none());
}

void define_mailbox(nb::module_& module) {
  using Self = NativeMailbox;
  nb::class_<Self>(module, "Mailbox")
      .def(nb::init<const NativeCommunicator&>())
      .def("post", &Self::post)
      .def("wait", &Self::wait)
      .def("test", [](const Self& self, anyccl_ticket ticket) { return self.use()->test(ticket); })
      .def("set_timeout", [](const Self& self, double seconds) { self.use()->set_timeout(seconds); })
      .def("abort", [](const Self& self) { self.use()->abort(); })
      .def("close", &Self::close);
}

void define_heap(nb::module_& module) {
  using Self = NativeHeap;
  nb::class_<Self>(module, "Heap")
      .def_static("create", &Self::create)
      .def_static("create_all", &Self::create_all)
      .def("facts", &Self::facts)
      .def("allocate", &Self::allocate)
      .def("peer", &Self::peer, nb::arg().none(), nb::arg())
      .def("context", &Self::context, nb::arg().none())
      .def("prepare_module", &Self::prepare_module)
      .def("check_grid", &Self::check_grid);

  nb::class_<NativeSegments>(module, "Segments")
      .def(nb::init<const NativeCommunicator&, size_t>())
      .def("functions", &NativeSegments::functions);
}

void define_functions(nb::module_& module) {
  module.def("create", create)
      .def("create_all", create_all)
      .def("split_all", split_all)
      .def("start_group", start_group)
      .def(
          "end_group", [](nb::handle error_type, nb::handle, nb::handle) { end_group(!error_type.is_none()); },
          nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("faults_raised", faults_raised)
      .def("count_raised_fault", count_raised_fault)
      .def("raise_in_thread", raise_in_thread)
      .def("cancel_raise_in_thread", [](unsigned long thread) { PyThreadState_SetAsyncExc(thread, nullptr); })
      .def("report_unraised_fault", report_unraised_fault)
      .def("threads_in_gpu_driver", threads_in_gpu_driver)
      .def("version", anyccl_version)
      .def("unique_id", unique_id)
      .def("host_id", host_id)
      .def("backend_available", [](const char* backend) { return without_gil([&] { return available(backend); }); })
      .def("collective_available", collective_available)
      .def("machine_report", [] { return report(anyccl_machine_report); })
      .def("jobs_report", [] { return report(anyccl_jobs_report); })
      .def("launcher_place", [] {
        std::tuple<int, int, int, int> device;
        auto& [rank, size, local_rank, local_size] = device;
        check(anyccl_launcher_place(&rank, &size, &local_rank, &local_size));
        return device;
      });
}

}  // namespace
}  // namespace anyccl::python

NB_MODULE(_native, module) {
  using namespace anyccl::python;
  // Daemon threads and the globals of frameworks may keep our objects alive at exit, which is not a leak to warn of.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(begin_exit));
  define_communicator(module);
  define_mailbox(module);
  define_heap(module);
  define_transport(module);
  define_requests(module);
  define_torch_bridge(module);
  define_functions(module);
}
