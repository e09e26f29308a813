// One device with one stream, whose work is done by the time a call returns.
#include "device/runtime/guard.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <chrono>

#include "device/runtime/device.h"

namespace dpcpp {
namespace {

class Guard final : public c10::impl::DeviceGuardImplInterface {
  using Clock = std::chrono::steady_clock;
  using Time = Clock::time_point;

 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override {
    keep_backward_on_this_thread();
    return the_device();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    check_index(device);
    return getDevice();
  }
  void setDevice(c10::Device device) const override { check_index(device); }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex) const override {}

  c10::Stream getStream(c10::Device) const override { return c10::Stream(c10::Stream::DEFAULT, getDevice()); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int) const override { return getStream(device); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override { return getStream(stream.device()); }
  bool queryStream(const c10::Stream&) const override { return true; }
  void synchronizeStream(const c10::Stream&) const override {}

  // An event is the time at which it was recorded.
  void record(void** event, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {
    if (!*event) *event = new Time;
    *static_cast<Time*>(*event) = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    const auto elapsed = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

}  // namespace

void register_guard() { c10::impl::registerDeviceGuard(kType, new Guard); }

}  // namespace dpcpp
