// The CUDA driver, opened at run time so that the module builds and imports without one.
#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

namespace goodfast {

struct DriverError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

#define GOODFAST_DRIVER_CALLS(X) \
  X(cuGetErrorName)              \
  X(cuInit)                      \
  X(cuDeviceGet)                 \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuDevicePrimaryCtxRelease)   \
  X(cuCtxPushCurrent)            \
  X(cuCtxPopCurrent)             \
  X(cuStreamCreate)              \
  X(cuStreamWaitEvent)           \
  X(cuEventCreate)               \
  X(cuEventRecord)               \
  X(cuEventSynchronize)          \
  X(cuEventDestroy)              \
  X(cuMemcpyDtoDAsync)           \
  X(cuGraphCreate)               \
  X(cuGraphAddMemcpyNode)        \
  X(cuGraphAddChildGraphNode)    \
  X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch)               \
  X(cuGraphExecDestroy)          \
  X(cuGraphDestroy)

// Calls the driver, and throws an error that names the call and its result.
#define GOODFAST_CALL(driver, name, ...) (driver).check((driver).name(__VA_ARGS__), #name)

struct Driver {
  explicit Driver(const std::string& library);
  void check(CUresult result, const char* call) const;

#define GOODFAST_DECLARE(name) decltype(&::name) name;
  GOODFAST_DRIVER_CALLS(GOODFAST_DECLARE)
#undef GOODFAST_DECLARE
};

// A share in one device's primary context, which is the context that torch uses.
class Context {
 public:
  Context(const std::string& library, int ordinal);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Driver driver;
  CUcontext handle = nullptr;

 private:
  CUdevice device_ = 0;
};

// Makes a context current for a scope: a new thread has none, and another device's may be current.
class Entered {
 public:
  explicit Entered(const Context& context);
  ~Entered();
  Entered(const Entered&) = delete;
  Entered& operator=(const Entered&) = delete;

 private:
  const Driver& driver_;
};

}  // namespace goodfast
