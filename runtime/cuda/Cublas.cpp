// cuBLASLt's matrices are column-major, so it computes the transpose: [N, K] by [K, M].
#include "runtime/cuda/api/Cublas.hpp"
#include "runtime/cuda/Library.hpp"

namespace quadrel::runtime {
namespace {

using namespace api;

int cublasType(DType type) {
  return type == DType::F16 ? CUDA_R_16F : type == DType::BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

int epilogueCode(const cuda::Epilogue &epilogue) {
  const int code = (epilogue.bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                   (epilogue.activation == cuda::Activation::Relu ? CUBLASLT_EPILOGUE_RELU : 0) |
                   (epilogue.activation == cuda::Activation::GeluTanh ? CUBLASLT_EPILOGUE_GELU : 0);
  return code == 0 ? CUBLASLT_EPILOGUE_DEFAULT : code;
}

class MatmulPlan final : public LibraryPlan {
public:
  MatmulPlan(Handle handle, const Addresses &addresses, const Stream &stream)
      : handle_(handle), addresses_(addresses), stream_(stream) {}

  bool find(const cuda::MatmulCall &call, int rank) {
    const Shape shape{call.lhs.shape[0], call.lhs.shape[call.lhsIsDepthMajor ? 2 : 1],
                      call.rhs.shape[call.rhsIsDepthMajor ? 2 : 1]};
    lhs_ = layoutOf(call.lhs);
    rhs_ = layoutOf(call.rhs);
    result_ = layoutOf({{call.epilogue.result}, shape, rowMajorStrides(shape)});
    Handle made = nullptr;
    ok(cublas()->cublasLtMatmulDescCreate(
        &made, call.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    operation_ = {made, cublas()->cublasLtMatmulDescDestroy};
    const Owned preference = preferences();
    if (!isValid_)
      return false;
    const auto setter = cublas()->cublasLtMatmulDescSetAttribute;
    if (!call.rhsIsDepthMajor)
      ok(set(setter, operation_, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
    if (call.lhsIsDepthMajor)
      ok(set(setter, operation_, CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T));
    ok(set(setter, operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogueCode(call.epilogue)));
    ok(setBias(call));

    std::vector<HeuristicResult> results(rank + 1);
    int count = 0;
    ok(cublas()->cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), rhs_.get(), lhs_.get(),
                                                result_.get(), result_.get(), preference.get(),
                                                rank + 1, results.data(), &count));
    algorithm_ = results.back();
    return isValid_ && count > rank && algorithm_.state == 0;
  }

  int64_t workspaceBytes() const override { return algorithm_.workspaceSize; }

  bool enqueue(const cuda::Launch &launch, DevicePointer workspace) const override {
    const auto &call = std::get<cuda::MatmulCall>(launch);
    const auto at = [&](cuda::Address address) { return asPointer(addresses_.of(address)); };
    const cuda::Address result{call.epilogue.result};
    const float alpha = 1;
    const float beta = call.epilogue.residual ? 1 : 0;
    return setBias(call) == 0 &&
           cublas()->cublasLtMatmul(
               handle_, operation_.get(), &alpha, at(call.rhs.address), rhs_.get(),
               at(call.lhs.address), lhs_.get(), &beta, at(call.epilogue.residual.value_or(result)),
               result_.get(), at(result), result_.get(), algorithm_.algo, asPointer(workspace),
               algorithm_.workspaceSize, stream_.handle()) == 0;
  }

private:
  void ok(int status) { isValid_ = isValid_ && status == 0; }

  template <typename Value>
  static int set(int (*setter)(Handle, int, const void *, size_t), const Owned &object,
                 int attribute, Value value) {
    return object ? setter(object.get(), attribute, &value, sizeof value) : -1;
  }

  int setBias(const cuda::MatmulCall &call) const {
    return !call.epilogue.bias
               ? 0
               : set(cublas()->cublasLtMatmulDescSetAttribute, operation_,
                     CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses_.of(*call.epilogue.bias));
  }

  Owned layoutOf(const cuda::Strided &matrix) {
    Handle made = nullptr;
    ok(cublas()->cublasLtMatrixLayoutCreate(&made,
                                            cublasType(addresses_.typeOf(matrix.address.buffer)),
                                            matrix.shape[2], matrix.shape[1], matrix.strides[1]));
    Owned layout(made, cublas()->cublasLtMatrixLayoutDestroy);
    const auto setter = cublas()->cublasLtMatrixLayoutSetAttribute;
    ok(set<std::int32_t>(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, matrix.shape[0]));
    ok(set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.strides[0]));
    return layout;
  }

  Owned preferences() {
    Handle made = nullptr;
    ok(cublas()->cublasLtMatmulPreferenceCreate(&made));
    Owned preference(made, cublas()->cublasLtMatmulPreferenceDestroy);
    const auto setter = cublas()->cublasLtMatmulPreferenceSetAttribute;
    ok(set(setter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, mostWorkspaceBytes));
    // Partial sums stay in f32.
    ok(set(setter, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    for (const int operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
      ok(set(setter, preference, operand, 16));
    return preference;
  }

  Handle handle_;
  const Addresses &addresses_;
  const Stream &stream_;
  Owned operation_{nullptr, nullptr};
  Owned lhs_{nullptr, nullptr};
  Owned rhs_{nullptr, nullptr};
  Owned result_{nullptr, nullptr};
  HeuristicResult algorithm_;
  bool isValid_ = true;
};

class CublasLibrary final : public Library {
public:
  CublasLibrary(std::shared_ptr<void> handle, const Addresses &addresses, const Stream &stream)
      : handle_(std::move(handle)), addresses_(addresses), stream_(stream) {}

  std::shared_ptr<const LibraryPlan> plan(const cuda::Launch &call, int rank) override {
    auto plan = std::make_shared<MatmulPlan>(handle_.get(), addresses_, stream_);
    return plan->find(std::get<cuda::MatmulCall>(call), rank) ? plan : nullptr;
  }

private:
  std::shared_ptr<void> handle_;
  const Addresses &addresses_;
  const Stream &stream_;
};

} // namespace

std::unique_ptr<Library> openCublas(const Addresses &addresses, const Stream &stream) {
  static auto *const idle = new IdleList<void>();
  const auto handle = cublas() != nullptr ? borrowHandle(*idle, cublas()->cublasLtCreate) : nullptr;
  return handle ? std::make_unique<CublasLibrary>(handle, addresses, stream) : nullptr;
}

} // namespace quadrel::runtime
