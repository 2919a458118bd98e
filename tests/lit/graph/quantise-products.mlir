// RUN: quadrel-opt --graph-quantise-products %s | FileCheck %s

!a = tensor<2x8xi32>
!b = tensor<8x4xi32>

// CHECK-LABEL: @a_zero_becomes_a_sum_of_columns
// CHECK-DAG: %[[SUMS:.*]] = graph.reduce sum {{.*}} -> tensor<1x4xi32>
// CHECK-DAG: %[[THREE:.*]] = graph.literal(3 : i32) : tensor<1x4xi32>
// CHECK: graph.map mul %[[THREE]], %[[SUMS]]
// CHECK: %[[PRODUCT:.*]] = graph.contract %arg0, %arg1 {encodings = [ui8, i8]}
// CHECK: graph.map sub %[[PRODUCT]]
func.func @a_zero_becomes_a_sum_of_columns(%a: tensor<2x8xui8>, %b: tensor<8x4xi8>) -> tensor<2x4xi32> {
  %0 = graph.map convert %a : (tensor<2x8xui8>) -> !a
  %zero = graph.literal(3 : i32) : !a
  %1 = graph.map sub %0, %zero : !a
  %2 = graph.map convert %b : (tensor<8x4xi8>) -> !b
  %3 = graph.contract %1, %2 : (!a, !b) -> tensor<2x4xi32>
  return %3 : tensor<2x4xi32>
}

// CHECK-LABEL: @a_zero_that_is_no_code_stays
// CHECK-NOT: encodings
func.func @a_zero_that_is_no_code_stays(%a: tensor<2x8xui8>, %b: tensor<8x4xi8>) -> tensor<2x4xi32> {
  %0 = graph.map convert %a : (tensor<2x8xui8>) -> !a
  %zero = graph.literal(300 : i32) : !a
  %1 = graph.map sub %0, %zero : !a
  %2 = graph.map convert %b : (tensor<8x4xi8>) -> !b
  %3 = graph.contract %1, %2 : (!a, !b) -> tensor<2x4xi32>
  return %3 : tensor<2x4xi32>
}
