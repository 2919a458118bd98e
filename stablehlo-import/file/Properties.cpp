#include "stablehlo-import/file/Properties.hpp"

#include <map>
#include <set>

namespace quadrel::stablehlo {

VersionedOp versionedOp(std::string_view name) {
  static const std::map<std::string_view, std::string_view> properties{
      {"batch_norm_grad_v1", "epsilon feature_index"},
      {"batch_norm_inference_v1", "epsilon feature_index"},
      {"batch_norm_training_v1", "epsilon feature_index"},
      {"broadcast_in_dim_v1", "broadcast_dimensions"},
      {"broadcast_v1", "broadcast_sizes"},
      {"call_v1", "callee"},
      {"cholesky_v1", "lower"},
      {"compare_v1", "compare_type comparison_direction"},
      {"composite_v1", "composite_attributes decomposition name"},
      {"composite_v2", "composite_attributes decomposition name"},
      {"concatenate_v1", "dimension"},
      {"constant_v1", "value"},
      {"convolution_v1",
       "batch_group_count feature_group_count input_batch_dimension input_feature_dimension "
       "input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension "
       "kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension "
       "output_spatial_dimensions padding precision_config rhs_dilation window_reversal "
       "window_strides"},
      {"custom_call_v1", "api_version backend_config call_target_name called_computations"},
      {"custom_call_v2", "api_version backend_config call_target_name called_computations"},
      {"dot_general_v1", "lhs_batching_dimensions lhs_contracting_dimensions precision_config "
                         "rhs_batching_dimensions rhs_contracting_dimensions"},
      {"dot_general_v2",
       "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count "
       "lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config "
       "rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions"},
      {"dot_general_v3", "accumulation_type allow_imprecise_accumulation block_scaling_config "
                         "lhs_batching_dimensions lhs_component_count lhs_contracting_dimensions "
                         "lhs_precision_type num_primitive_operations precision_config "
                         "rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions"},
      {"dot_v1", "precision_config"},
      {"dynamic_slice_v1", "slice_sizes"},
      {"func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"},
      {"gather_v1", "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims "
                    "slice_sizes start_index_map"},
      {"gather_v2",
       "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims "
       "slice_sizes start_index_map start_indices_batching_dims"},
      {"get_dimension_size_v1", "dimension"},
      {"get_tuple_element_v1", "index"},
      {"iota_v1", "iota_dimension"},
      {"pad_v1", "edge_padding_high edge_padding_low interior_padding"},
      {"reduce_precision_v1", "exponent_bits mantissa_bits"},
      {"reduce_v1", "dimensions"},
      {"reduce_window_v1",
       "base_dilations padding window_dilations window_dimensions window_strides"},
      {"reverse_v1", "dimensions"},
      {"rng_bit_generator_v1", "rng_algorithm"},
      {"rng_v1", "rng_distribution"},
      {"scatter_v1", "index_vector_dim indices_are_sorted inserted_window_dims "
                     "scatter_dims_to_operand_dims unique_indices update_window_dims"},
      {"scatter_v2", "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims "
                     "scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices "
                     "update_window_dims"},
      {"select_and_scatter_v1", "padding window_dimensions window_strides"},
      {"slice_v1", "limit_indices start_indices strides"},
      {"sort_v1", "dimension"},
      {"transpose_v1", "permutation"},
      {"triangular_solve_v1", "left_side lower transpose_a unit_diagonal"},
  };
  // Their second versions add only a wish for accuracy, or take more operands.
  static const std::set<std::string_view> unchanged{
      "all_gather_v2",  "all_reduce_v2",   "all_to_all_v2",
      "cbrt_v2",        "cosine_v2",       "exponential_minus_one_v2",
      "exponential_v2", "log_plus_one_v2", "log_v2",
      "logistic_v2",    "rsqrt_v2",        "sine_v2",
      "sqrt_v2",        "tan_v2",          "tanh_v2"};

  const auto found = properties.find(name);
  if (found == properties.end() && !unchanged.contains(name) && !name.ends_with("_v1"))
    return {name};
  VersionedOp op{name.substr(0, name.rfind('_'))};
  for (std::string_view rest = found == properties.end() ? "" : found->second; !rest.empty();) {
    op.properties.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(op.properties.back().size() + 1, rest.size()));
  }
  return op;
}

} // namespace quadrel::stablehlo
