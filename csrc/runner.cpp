#include "runner.h"

#include <memory>

namespace goodfast {

Runner::Runner(const std::string& library, int device, CUgraph step, int steps, CUdeviceptr table,
               CUdeviceptr row, size_t row_bytes)
    : context_(library, device) {
  if (!step || !table || !row) throw std::invalid_argument("step, table and row must not be null");
  if (steps < 1 || row_bytes < 1) throw std::invalid_argument("steps and row_bytes must be positive");
  try {
    build(step, steps, table, row, row_bytes);
  } catch (...) {
    close();
    throw;
  }
}

void Runner::build(CUgraph step, int steps, CUdeviceptr table, CUdeviceptr row, size_t row_bytes) {
  const Driver& cu = context_.driver;
  const Entered entered(context_);
  GOODFAST_CALL(cu, cuEventCreate, &finished_, CU_EVENT_DISABLE_TIMING);
  CUgraph graph;
  GOODFAST_CALL(cu, cuGraphCreate, &graph, 0);
  const std::unique_ptr<CUgraph_st, decltype(cu.cuGraphDestroy)> owner(graph, cu.cuGraphDestroy);

  CUDA_MEMCPY3D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = row;
  copy.WidthInBytes = row_bytes;
  copy.Height = copy.Depth = 1;
  CUgraphNode copied = nullptr, stepped = nullptr;
  for (int s = 0; s < steps; ++s) {
    copy.srcDevice = table + s * row_bytes;
    GOODFAST_CALL(cu, cuGraphAddMemcpyNode, &copied, graph, s ? &stepped : nullptr, s ? 1 : 0, &copy,
                  context_.handle);
    GOODFAST_CALL(cu, cuGraphAddChildGraphNode, &stepped, graph, &copied, 1, step);
  }
  CUgraphExec loop;
  GOODFAST_CALL(cu, cuGraphInstantiateWithFlags, &loop, graph, 0);
  loop_ = loop;
}

void Runner::run(size_t batches, const std::vector<Transfer>& inputs, const std::vector<Transfer>& outputs,
                 CUstream stream) {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!loop_) throw DriverError("the runner is closed");
  const Driver& cu = context_.driver;
  const Entered entered(context_);
  // The run before may still be using the buffers, on another stream.
  GOODFAST_CALL(cu, cuStreamWaitEvent, stream, finished_, 0);
  try {
    for (size_t b = 0; b < batches; ++b) {
      for (const Transfer& in : inputs) {
        if (b > 0 && in.stride == 0) continue;
        GOODFAST_CALL(cu, cuMemcpyDtoDAsync, in.buffer, in.data + b * in.stride, in.bytes, stream);
      }
      GOODFAST_CALL(cu, cuGraphLaunch, loop_, stream);
      for (const Transfer& out : outputs) {
        GOODFAST_CALL(cu, cuMemcpyDtoDAsync, out.data + b * out.stride, out.buffer, out.bytes, stream);
      }
    }
  } catch (...) {
    cu.cuEventRecord(finished_, stream);  // what was queued before the failure will still run
    throw;
  }
  GOODFAST_CALL(cu, cuEventRecord, finished_, stream);
}

void Runner::close() noexcept {
  const std::lock_guard<std::mutex> lock(mutex_);
  if (!finished_) return;
  const Driver& cu = context_.driver;
  try {
    const Entered entered(context_);
    // Results are ignored: after a fault on the device every call fails, and there is no more to do.
    cu.cuEventSynchronize(finished_);
    if (loop_) cu.cuGraphExecDestroy(loop_);
    cu.cuEventDestroy(finished_);
  } catch (const DriverError&) {
    // The driver has shut down, and has freed both.
  }
  loop_ = nullptr;
  finished_ = nullptr;
}

CUstream create_stream(const std::string& library, int device) {
  const Context context(library, device);
  const Entered entered(context);
  CUstream stream;
  // Non-blocking, or another thread's work on the default stream would break a capture on this one.
  GOODFAST_CALL(context.driver, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

}  // namespace goodfast
