#pragma once

// The best build that this CPU can run: 0 for baseline, 1 for AVX2, 2 for AVX-512.
inline int best_isa() {
#ifdef __x86_64__
  // Every CPU with AVX2 and FMA also has F16C, which older compilers cannot ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? 2 : 1;
#else
  return 0;
#endif
}
