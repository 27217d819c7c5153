#include "driver.h"

#include <dlfcn.h>

namespace goodfast {
namespace {

void* find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol) throw DriverError(std::string("the CUDA driver is too old: it lacks ") + name);
  return symbol;
}

}  // namespace

Driver::Driver(const std::string& library) {
  // Never closed: a driver cannot be unloaded safely.
  void* opened = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!opened) throw DriverError(std::string("the CUDA driver cannot be opened: ") + dlerror());
  // cuda.h renames some calls to their _v2 symbols, and two macro levels let that happen first.
#define GOODFAST_TEXT(name) #name
#define GOODFAST_LOAD(name) name = reinterpret_cast<decltype(name)>(find(opened, GOODFAST_TEXT(name)));
  GOODFAST_DRIVER_CALLS(GOODFAST_LOAD)
}

void Driver::check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
  throw DriverError(std::string(call) + " failed with " + name + " (" + std::to_string(result) + ")");
}

Context::Context(const std::string& library, int ordinal) : driver(library) {
  GOODFAST_CALL(driver, cuInit, 0);
  GOODFAST_CALL(driver, cuDeviceGet, &device_, ordinal);
  GOODFAST_CALL(driver, cuDevicePrimaryCtxRetain, &handle, device_);
}

Context::~Context() { driver.cuDevicePrimaryCtxRelease(device_); }

Entered::Entered(const Context& context) : driver_(context.driver) {
  GOODFAST_CALL(driver_, cuCtxPushCurrent, context.handle);
}

Entered::~Entered() {
  CUcontext popped;
  driver_.cuCtxPopCurrent(&popped);
}

}  // namespace goodfast
