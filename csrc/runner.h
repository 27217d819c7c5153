// The reverse loop as one CUDA graph, replayed over micro-batches.
#pragma once

#include <mutex>
#include <vector>

#include "driver.h"

namespace goodfast {

// Ties one of the graph's fixed buffers to the caller's memory.
struct Transfer {
  CUdeviceptr buffer;
  CUdeviceptr data;  // micro-batch b's part starts at data + b * stride
  size_t bytes;
  size_t stride;  // 0 for an input that every micro-batch shares, which is copied once
};

// The caller owns the step and every buffer, and keeps them until close() has returned.
class Runner {
 public:
  // Chains `steps` times: copy the next row of `table` into `row`, then run `step`.
  Runner(const std::string& library, int device, CUgraph step, int steps, CUdeviceptr table,
         CUdeviceptr row, size_t row_bytes);
  ~Runner() { close(); }

  // For each micro-batch, queues on `stream`: the inputs' copies, the graph, the outputs' copies.
  // It does not wait. Calls from any threads and streams reach the buffers one after another.
  void run(size_t batches, const std::vector<Transfer>& inputs, const std::vector<Transfer>& outputs,
           CUstream stream);

  // Waits for queued work, then frees the graph.
  void close() noexcept;

 private:
  void build(CUgraph step, int steps, CUdeviceptr table, CUdeviceptr row, size_t row_bytes);

  const Context context_;
  std::mutex mutex_;
  CUgraphExec loop_ = nullptr;
  CUevent finished_ = nullptr;  // the end of the latest run, on whichever stream it was
};

// A stream that nothing else uses. It lasts as long as the device's context.
CUstream create_stream(const std::string& library, int device);

}  // namespace goodfast
