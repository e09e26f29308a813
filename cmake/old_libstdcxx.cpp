// From GCC 11 on, std::vector calls this function, which the libstdc++ of manylinux_2_28 lacks.
#include <new>

namespace std {

[[noreturn, gnu::visibility("hidden")]] void __throw_bad_array_new_length() { throw bad_array_new_length(); }

}  // namespace std
