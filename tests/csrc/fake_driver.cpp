// A CUDA driver for host memory. It really runs copies and graphs, logs each call, and refuses what
// the real one would: no current context, another context's objects, a graph that is not one chain.
#include <cuda.h>

#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

using Work = std::vector<std::function<void()>>;

struct CUctx_st {};
struct CUgraph_st {
  Work nodes;
};
struct CUgraphExec_st {
  Work nodes;
  CUcontext context;
};
struct CUevent_st {
  CUcontext context;
};

namespace {

constexpr int kDevices = 2;
CUctx_st contexts[kDevices];
thread_local std::vector<CUcontext> stack;

std::mutex mutex;
std::string calls;
std::map<std::string, int> countdown;  // calls until one fails
std::set<void*> live;
int retained = 0;
uintptr_t streams = 100;

CUcontext current() { return stack.empty() ? nullptr : stack.back(); }

CUresult enter(const std::string& name, bool needs_context, const std::string& detail) {
  const std::lock_guard<std::mutex> lock(mutex);
  calls += name + detail + "\n";
  if (countdown.count(name) && --countdown[name] == 0) return CUDA_ERROR_OUT_OF_MEMORY;
  return needs_context && !current() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

#define ENTER(name, needs_context, detail) \
  if (CUresult result = enter(name, needs_context, detail)) return result

std::string on(CUstream stream) { return " " + std::to_string(reinterpret_cast<uintptr_t>(stream)); }

template <class T>
CUresult create(T** out, T value) {
  const std::lock_guard<std::mutex> lock(mutex);
  live.insert(*out = new T(value));
  return CUDA_SUCCESS;
}

template <class T>
CUresult destroy(T* object) {
  const std::lock_guard<std::mutex> lock(mutex);
  if (!live.erase(object)) return CUDA_ERROR_INVALID_HANDLE;
  delete object;
  return CUDA_SUCCESS;
}

// A node's handle is its place in the chain, from 1. It must wait for the node before it.
CUresult append(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                std::function<void()> work) {
  const size_t place = graph->nodes.size();
  if (count != (place ? 1 : 0) || (count && reinterpret_cast<size_t>(*after) != place)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  graph->nodes.push_back(work);
  *node = reinterpret_cast<CUgraphNode>(place + 1);
  return CUDA_SUCCESS;
}

void copy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
}

}  // namespace

extern "C" {

// The tests' controls.

CUgraph fake_capture(void (*step)()) { return new CUgraph_st{{step}}; }
void fake_free_capture(CUgraph graph) { delete graph; }
void fake_fail(const char* name, int nth) { countdown[name] = nth; }
const char* fake_calls() { return calls.c_str(); }
void fake_reset() { calls.clear(), countdown.clear(); }
int fake_held() { return live.size() + retained + stack.size(); }

// The driver. cuda.h gives these the symbols that the real one exports.

CUresult cuGetErrorName(CUresult result, const char** name) {
  if (result != CUDA_ERROR_OUT_OF_MEMORY) return CUDA_ERROR_INVALID_VALUE;
  *name = "CUDA_ERROR_OUT_OF_MEMORY";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return enter("cuInit", false, ""); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER("cuDeviceGet", false, "");
  *device = ordinal;
  return ordinal >= 0 && ordinal < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER("cuDevicePrimaryCtxRetain", false, "");
  const std::lock_guard<std::mutex> lock(mutex);
  ++retained;
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  ENTER("cuDevicePrimaryCtxRelease", false, "");
  const std::lock_guard<std::mutex> lock(mutex);
  --retained;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER("cuCtxPushCurrent", false, " " + std::to_string(context - contexts));
  stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  ENTER("cuCtxPopCurrent", true, "");
  *context = current();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER("cuStreamCreate", true, flags == CU_STREAM_NON_BLOCKING ? " non-blocking" : "");
  *stream = reinterpret_cast<CUstream>(++streams);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) {
  return enter("cuStreamWaitEvent", true, on(stream));
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ENTER("cuEventCreate", true, "");
  return create(event, {current()});
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER("cuEventRecord", true, on(stream));
  return event->context == current() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventSynchronize(CUevent) { return enter("cuEventSynchronize", true, ""); }

CUresult cuEventDestroy(CUevent event) {
  ENTER("cuEventDestroy", true, "");
  return destroy(event);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  ENTER("cuMemcpyDtoDAsync", true, on(stream));
  copy(to, from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  ENTER("cuGraphCreate", true, "");
  return create(graph, {});
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMCPY3D* parameters, CUcontext context) {
  ENTER("cuGraphAddMemcpyNode", true, "");
  const CUDA_MEMCPY3D p = *parameters;
  if (context != current()) return CUDA_ERROR_INVALID_CONTEXT;
  if (p.srcMemoryType != CU_MEMORYTYPE_DEVICE || p.dstMemoryType != CU_MEMORYTYPE_DEVICE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return append(node, graph, after, count,
                [p] { copy(p.dstDevice, p.srcDevice, p.WidthInBytes * p.Height * p.Depth); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count,
                                  CUgraph child) {
  ENTER("cuGraphAddChildGraphNode", true, "");
  return append(node, graph, after, count, [nodes = child->nodes] {
    for (const auto& work : nodes) work();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long) {
  ENTER("cuGraphInstantiateWithFlags", true, "");
  return create(exec, {graph->nodes, current()});
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  ENTER("cuGraphLaunch", true, on(stream));
  if (exec->context != current()) return CUDA_ERROR_INVALID_CONTEXT;
  for (const auto& work : exec->nodes) work();
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  ENTER("cuGraphExecDestroy", true, "");
  return destroy(exec);
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER("cuGraphDestroy", true, "");
  return destroy(graph);
}

}  // extern "C"
