#pragma once

#include <c10/core/AutogradState.h>

namespace dpcpp {

// Autograd would hand the device's nodes to a thread of their own, which is slower, has its own OpenMP
// pool and forbids fork. The setting is per thread, so it is made wherever the autograd engine asks the
// runtime something before it queues a node.
inline void keep_backward_on_this_thread() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

}  // namespace dpcpp
