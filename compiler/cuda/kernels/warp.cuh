// A warp's tensor-core instructions on `Element`, and the asynchronous copies that feed them.
// Addresses in shared memory are 32-bit.

DEVICE u32 sharedAddress(const void *pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Copies 16 bytes, or writes zeros.
DEVICE void copyChunk(u32 to, const void *from, bool inside) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 16 : 0)
               : "memory");
#else
  const uint4 chunk = inside ? *static_cast<const uint4 *>(from) : uint4{};
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(chunk.x), "r"(chunk.y),
               "r"(chunk.z), "r"(chunk.w)
               : "memory");
#endif
}

DEVICE void commitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until the whole block's copies have landed, but for the last `Pending` commits.
template <int Pending> DEVICE void awaitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
  __syncthreads();
}

/// Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row.
template <bool Transposed = false, class T = Element>
DEVICE void loadMatrices(u32 (&to)[4], u32 from) {
  if constexpr (Transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(from)
                 : "memory");
  // Left alone, the tensor core would truncate, and every product would come out a little small.
  if constexpr (same<T, f32>) {
    UNROLL for (int i = 0; i < 4; ++i) {
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(to[i]) : "f"(__uint_as_float(to[i])));
    }
  }
}

/// sums[16 x 8] += x[16 x k] * w[8 x k], where k spans 32 bytes.
template <class T = Element>
DEVICE void multiply(f32 (&sums)[4], const u32 (&x)[4], u32 w0, u32 w1) {
#if __CUDA_ARCH__ >= 800
#define MMA(shape, type)                                                                           \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, "            \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                              \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(w0), "r"(w1))
  if constexpr (same<T, f16>)
    MMA("m16n8k16", "f16");
  else if constexpr (same<T, bf16>)
    MMA("m16n8k16", "bf16");
  else
    MMA("m16n8k8", "tf32");
#else
  UNROLL for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[2 * half]), "r"(x[2 * half + 1]), "r"(half == 0 ? w0 : w1));
  }
#endif
}
