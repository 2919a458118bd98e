// The part of cuBLASLt that Quadrel uses.
#pragma once

#include "runtime/cuda/api/Declare.hpp"

namespace quadrel::runtime::api {

#define QUADREL_CUBLAS_CONSTANTS(X)                                                                \
  X(CUDA_R_16F, 2)                                                                                 \
  X(CUDA_R_16BF, 14)                                                                               \
  X(CUDA_R_32F, 0)                                                                                 \
  X(CUBLAS_OP_T, 1)                                                                                \
  X(CUBLAS_COMPUTE_32F, 68)                                                                        \
  X(CUBLAS_COMPUTE_32F_FAST_TF32, 77)                                                              \
  X(CUBLASLT_EPILOGUE_DEFAULT, 1)                                                                  \
  X(CUBLASLT_EPILOGUE_RELU, 2)                                                                     \
  X(CUBLASLT_EPILOGUE_BIAS, 4)                                                                     \
  X(CUBLASLT_EPILOGUE_GELU, 32)                                                                    \
  X(CUBLASLT_MATMUL_DESC_TRANSA, 3)                                                                \
  X(CUBLASLT_MATMUL_DESC_TRANSB, 4)                                                                \
  X(CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                                                              \
  X(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)                                                          \
  X(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)                                                         \
  X(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)                                                \
  X(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1)                                                   \
  X(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)                                                 \
  X(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)                                                 \
  X(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)
QUADREL_CUBLAS_CONSTANTS(QUADREL_DECLARE_CONSTANT)

struct HeuristicResult {
  std::uint64_t algo[8] = {};
  size_t workspaceSize = 0;
  int state = 0;
  float wavesCount = 0;
  int reserved[4] = {};
};

#define QUADREL_CUBLAS_FUNCTIONS(X)                                                                \
  X(cublasLtGetVersion, size_t())                                                                  \
  X(cublasLtCreate, int(Handle *))                                                                 \
  X(cublasLtMatmulDescCreate, int(Handle *, int, int))                                             \
  X(cublasLtMatmulDescDestroy, int(Handle))                                                        \
  X(cublasLtMatmulDescSetAttribute, int(Handle, int, const void *, size_t))                        \
  X(cublasLtMatrixLayoutCreate, int(Handle *, int, std::uint64_t, std::uint64_t, std::int64_t))    \
  X(cublasLtMatrixLayoutDestroy, int(Handle))                                                      \
  X(cublasLtMatrixLayoutSetAttribute, int(Handle, int, const void *, size_t))                      \
  X(cublasLtMatmulPreferenceCreate, int(Handle *))                                                 \
  X(cublasLtMatmulPreferenceDestroy, int(Handle))                                                  \
  X(cublasLtMatmulPreferenceSetAttribute, int(Handle, int, const void *, size_t))                  \
  X(cublasLtMatmulAlgoGetHeuristic,                                                                \
    int(Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, HeuristicResult *, int *))    \
  X(cublasLtMatmul,                                                                                \
    int(Handle, Handle, const void *, const void *, Handle, const void *, Handle, const void *,    \
        const void *, Handle, void *, Handle, const void *, void *, size_t, Handle))

struct Cublas {
  QUADREL_CUBLAS_FUNCTIONS(QUADREL_DECLARE_FUNCTION)
};

/// Null if it is not installed.
const Cublas *cublas();

} // namespace quadrel::runtime::api
