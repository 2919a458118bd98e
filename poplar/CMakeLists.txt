# The graph API, which is a part of libquadrel.so.
quadrel_library(poplar FOLDERS api compiler engine library mapped vertex
                USES quadrel_session quadrel_llvm ${CMAKE_DL_LIBS})

# Poplar's names for headers, libraries and CMake targets, under poplar/ in an installation.

set(root ${PROJECT_BINARY_DIR}/poplar)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} include/*)
foreach(header ${headers})
  configure_file(${header} ${root}/${header} COPYONLY)
endforeach()

# Each of the named headers in <folder> gives all of quadrel-poplar/<layer>.hpp.
function(forward layer folder)
  foreach(name ${ARGN})
    file(CONFIGURE OUTPUT ${root}/include/${folder}/${name}
         CONTENT "#pragma once\n#include <quadrel-poplar/${layer}.hpp>\n")
  endforeach()
endfunction()

function(forward_library layer folder)
  list(TRANSFORM ARGN APPEND .hpp)
  forward(${layer} ${folder} ${ARGN})
endfunction()

forward_library(poplar poplar ArrayRef CodeletFileType CSRFunctions CycleCount DataStream DataStreamType
                DebugContext Device DeviceManager Engine Executable Graph GraphElements Interval
                IPUModel OptionFlags PrintTensor ProfileValue Program ReplicatedStreamMode SerializationFormat
                StreamCallback StringRef SyncType Target TargetType Tensor TensorCloneMethod Type
                TypeConversion VariableMappingMethod exceptions replication_factor)
forward_library(vertex poplar FieldTypes HalfFloat InOutTypes StackSizeDefs TileConstants
                VectorLayout VectorListTypes VectorTypes Vertex)
forward(vertex . ipudef.h ipu_vector_math ipuvectormath print.h)
forward_library(poputil poputil Broadcast DebugInfo TileMapping Util VertexTemplates exceptions)
forward_library(popops popops AllTrue Cast DynamicSlice ElementWise ElementWiseUtil Encoding Expr
                ExprOp Fill Loop Operation OperationDef Pad Rearrange Reduce ScaledAdd Sort SortOrder TopK
                Zero codelets)
forward_library(poplin poplin ConvParams ConvUtil Convolution MatMul Norms codelets)
forward_library(popnn popnn BatchNorm GroupNorm Gru GruDef InstanceNorm LayerNorm LogSoftmax Loss
                Lstm LstmDef NonLinearity NonLinearityDef Norms Pooling PoolingDef Rnn codelets)
forward_library(poprand poprand RandomGen codelets)
forward_library(gcl gcl Collectives)
forward_library(popfloat popfloat/experimental CastToHalf)
forward_library(pvti pvti pvti)

# Each library is a linker script, so a program depends on libquadrel.so alone.
set(libraries poplar poputil popops poplin popnn poprand popfloat gcl pvti)
foreach(library ${libraries})
  file(CONFIGURE OUTPUT ${root}/lib/lib${library}.so CONTENT "INPUT(-lquadrel)\n")
  configure_file(Config.cmake.in ${root}/lib/cmake/${library}/${library}-config.cmake @ONLY)
endforeach()
configure_file(Config.cmake.in ${root}/lib/cmake/poplibs/poplibs-config.cmake @ONLY)

add_executable(popc Popc.cpp)
set_target_properties(popc PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/../lib)
target_compile_options(popc PRIVATE ${QUADREL_WARNINGS})
target_link_libraries(popc PRIVATE Quadrel::Quadrel pch_std)

install(DIRECTORY ${root}/include ${root}/lib DESTINATION poplar)
install(TARGETS popc RUNTIME DESTINATION bin)
