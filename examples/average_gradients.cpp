// Averages a buffer over all ranks. The same code runs on CPUs and on either vendor's GPUs.
//
//   anyccl run -n 4 -- ./average_gradients
//   anyccl run -n 4 -- ./average_gradients gpu
#include <anyccl/anyccl.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  anyccl::Options options;
  options.device = argc > 1 ? argv[1] : "cpu";
  anyccl::Communicator comm(options);
  const anyccl::Stream stream = comm.stream();

  std::vector<float> values(1 << 20, static_cast<float>(comm.rank()));
  const anyccl::Buffer<float> gradients = comm.alloc<float>(values.size());
  comm.copy(gradients, values, stream);
  comm.all_reduce(gradients, ANYCCL_AVG, stream);
  comm.wait(stream);
  comm.copy(values, gradients, stream);
  comm.wait(stream);

  if (comm.rank() == 0)
    std::cout << comm.size() << " ranks on " << comm.device() << ": the average is " << values[0] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
