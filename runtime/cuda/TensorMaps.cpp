#include "runtime/cuda/TensorMaps.hpp"

#include <array>

namespace quadrel::runtime {

using namespace api;

TensorMap encode(const cuda::TensorMap &map, const Addresses &addresses) {
  const cuda::Strided &tensor = map.tensor;
  const DType type = addresses.typeOf(tensor.address.buffer);
  const int elements = type == DType::F16    ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                       : type == DType::BF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                       : sizeOf(type) == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                       : map.keepsF32        ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                             : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  // The driver lists axes from the innermost, and gives that one no stride.
  const std::vector<uint64_t> extents(tensor.shape.rbegin(), tensor.shape.rend());
  std::vector<uint64_t> strides;
  int64_t spanBytes = tensor.shape.back() * sizeOf(type);
  for (size_t axis = extents.size() - 1; axis-- > 0;) {
    strides.push_back(tensor.strides[axis] * sizeOf(type));
    spanBytes += (tensor.shape[axis] - 1) * strides.back();
  }
  void *address = asPointer(addresses.of(tensor.address));
  const auto columns = static_cast<unsigned>(128 / sizeOf(type));
  std::array<unsigned, 5> steps{1, 1, 1, 1, 1};

  TensorMap encoded;
  constexpr std::string_view action = "describe a tensor to the copy engine";
  if (map.window.empty()) {
    std::vector<unsigned> box{columns};
    box.insert(box.end(), map.box.rbegin(), map.box.rend());
    check(driver().cuTensorMapEncodeTiled(
              &encoded, elements, extents.size(), address, extents.data(), strides.data(),
              box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          action);
  } else {
    std::vector<int> lower;
    std::vector<int> upper;
    for (auto along = map.window.rbegin(); along != map.window.rend(); ++along) {
      lower.push_back(-along->padLow);
      upper.push_back(along->padHigh - (along->span() - 1));
      steps[lower.size()] = along->stride;
    }
    check(driver().cuTensorMapEncodeIm2col(
              &encoded, elements, extents.size(), address, extents.data(), strides.data(),
              lower.data(), upper.data(), columns, map.box.front(), steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          action);
  }
  // Drivers up to CUDA 13.1 set a bit that is only valid for tensors of 128 KiB or more. CUTLASS
  // clears it likewise.
  if (driverVersion() <= 13010 && spanBytes < (128 << 10))
    encoded.opaque[1] &= ~(uint64_t{1} << 21);
  return encoded;
}

} // namespace quadrel::runtime
