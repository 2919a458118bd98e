// RUN: quadrel-opt --graph-recognise-float8-casts %s | FileCheck %s
// With 124, the code after the largest, the cast overflows to infinity, as the instruction does not.
// RUN: sed 's/literal(123 /literal(124 /' %s | quadrel-opt --graph-recognise-float8-casts \
// RUN:   | FileCheck %s --check-prefix=OVERFLOWS

!f = tensor<4xf32>
!i = tensor<4xi32>
!b = tensor<4xi1>
!u = tensor<4xui8>

// CHECK-LABEL: @a_saturating_cast
// CHECK-NEXT: %[[FLOAT:.*]] = graph.map convert %arg0 {{.*}} -> tensor<4xf8E5M2>
// CHECK-NEXT: %[[CODE:.*]] = graph.map bitcast %[[FLOAT]]
// CHECK-NEXT: return %[[CODE]]
// OVERFLOWS: @a_saturating_cast
// OVERFLOWS-NOT: f8E5M2
func.func @a_saturating_cast(%arg0: !f) -> !u {
  %0 = graph.map abs %arg0 : !f
  %1 = graph.map bitcast %0 : (!f) -> !i
  %2 = graph.literal(1048575 : i32) : !i
  %3 = graph.map add %1, %2 : !i
  %4 = graph.literal(21 : i32) : !i
  %5 = graph.map shr %1, %4 : !i
  %6 = graph.literal(1 : i32) : !i
  %7 = graph.map and %5, %6 : !i
  %8 = graph.map add %3, %7 : !i
  %9 = graph.map shr %8, %4 : !i
  %10 = graph.literal(448 : i32) : !i
  %11 = graph.map sub %9, %10 : !i
  %12 = graph.literal(6.553600e+04 : f32) : !f
  %13 = graph.map mul %0, %12 : !f
  %14 = graph.map round %13 : !f
  %15 = graph.map convert %14 : (!f) -> !i
  %16 = graph.literal(6.10351563E-5 : f32) : !f
  %17 = graph.map lt %0, %16 : (!f, !f) -> !b
  %18 = graph.map select %17, %15, %11 : (!b, !i, !i) -> !i
  %19 = graph.literal(123 : i32) : !i
  %20 = graph.map min %18, %19 : !i
  %21 = graph.map bitcast %arg0 : (!f) -> !i
  %22 = graph.literal(0 : i32) : !i
  %23 = graph.map lt %21, %22 : (!i, !i) -> !b
  %24 = graph.literal(128 : i32) : !i
  %25 = graph.map or %20, %24 : !i
  %26 = graph.map select %23, %25, %20 : (!b, !i, !i) -> !i
  %27 = graph.map ne %arg0, %arg0 : (!f, !f) -> !b
  %28 = graph.literal(127 : i32) : !i
  %29 = graph.map select %27, %28, %26 : (!b, !i, !i) -> !i
  %30 = graph.map convert %29 : (!i) -> !u
  return %30 : !u
}
