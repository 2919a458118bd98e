// RUN: quadrel-opt --tile-overlap --in-flight=32 --split-input-file %s | FileCheck %s

#grid = #tile.layout<[16 by 8]>
#all = #tile.view<0 + [16 by 1]>
!big = !tile.buffer<4, #grid>

// What comes in has room during the first superstep, and is waited for just before it is used.
// CHECK:      tile.alloc "received"
// CHECK-NEXT: tile.post 2 for 2
// CHECK:      tile.superstep for 1
// CHECK:      tile.meet 0
// CHECK:      tile.superstep for 3
// CHECK:      tile.finish 2 for 2
// CHECK:      tile.superstep for 4
%other = tile.alloc "other" : !big
tile.superstep for 1 on #grid { tile.fill %other with 1 : !big }
%received = tile.alloc "received" : !big
tile.meet 0 "send" for 2 { tile.move 0, %received as #all : !big }
tile.superstep for 3 on #grid { tile.fill %other with 2 : !big }
tile.superstep for 4 on #grid { tile.fill %received with 3 : !big }

// -----

#grid = #tile.layout<[32 by 16]>
#all = #tile.view<0 + [32 by 1]>
!big = !tile.buffer<4, #grid>

// A block of 64 bytes has no room.
// CHECK-NOT: tile.post
// CHECK-NOT: tile.finish
%other = tile.alloc "other" : !big
%sent = tile.alloc "sent" : !big
tile.meet 0 "send" for 1 { tile.move out 0, %sent as #all : !big }
tile.superstep for 2 on #grid { tile.fill %other with 1 : !big }
