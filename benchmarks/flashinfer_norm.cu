// Gives versus_flashinfer.py a C entry to FlashInfer's fused all-reduce, which its wheel has as a header.
#include <cuda_runtime.h>

namespace {

int processors_of_each_rank = 0;

// FlashInfer sizes its grid for a whole GPU, which the ranks here share.
cudaError_t shared_attribute(int* value, cudaDeviceAttr attribute, int device) {
  if (attribute != cudaDevAttrMultiProcessorCount) return cudaDeviceGetAttribute(value, attribute, device);
  *value = processors_of_each_rank;
  return cudaSuccess;
}

}  // namespace

#define cudaDeviceGetAttribute shared_attribute
#include <flashinfer/comm/trtllm_allreduce_fusion.cuh>

using namespace flashinfer::trtllm_allreduce_fusion;

template <AllReduceFusionPattern Pattern>
static cudaError_t launch(const AllReduceFusionParams<__nv_bfloat16>& call) {
  // These sum in float32, as anyccl does.
  if (call.nranks == 2) return allreduce_fusion_kernel_launcher<Pattern, __nv_bfloat16, 2, true>(call, true);
  if (call.nranks == 4) return allreduce_fusion_kernel_launcher<Pattern, __nv_bfloat16, 4, true>(call, true);
  return allreduce_fusion_kernel_launcher<Pattern, __nv_bfloat16, 8, true>(call, true);
}

// FlashInfer remembers the first value of `processors`.
extern "C" int flashinfer_norm(int rank, int ranks, int processors, int rows, int columns, int one_shot, int per_row,
                               void** workspace, void* in, void* residual, void* weight, void* quantized, float* scales,
                               cudaStream_t stream) {
  processors_of_each_rank = processors;
  AllReduceFusionParams<__nv_bfloat16> call{};
  call.nranks = ranks;
  call.rank = rank;
  call.size = rows * columns;
  call.hidden_dim = columns;
  call.workspace = workspace;
  call.allreduce_in = in;
  call.residual_in = call.residual_out = residual;
  call.quant_out = quantized;
  call.scale_out = call.scale_factor = scales;
  call.rms_gamma = weight;
  call.rms_eps = 1e-6F;
  call.use_oneshot = one_shot != 0;
  call.stream = stream;
  call.trigger_completion_at_end = false;
  return per_row != 0 ? launch<AllReduceFusionPattern::kARResidualRMSNormDynamicFP8Quant>(call)
                      : launch<AllReduceFusionPattern::kARResidualRMSNormFP8Quant>(call);
}
