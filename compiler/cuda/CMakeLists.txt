quadrel_library(cuda_compiler FOLDERS . USES quadrel_graph quadrel_training_compiler)

# The kernel templates travel inside the library, as text.
file(GLOB templates CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${templates})
set(entries "")
foreach(template ${templates})
  get_filename_component(name ${template} NAME_WE)
  file(READ ${template} text)
  string(APPEND entries "{\"${name}\", R\"cuh(${text})cuh\"},\n")
endforeach()
set(generated ${PROJECT_BINARY_DIR}/generated)
file(WRITE ${generated}/compiler/cuda/Templates.new "${entries}")
file(COPY_FILE ${generated}/compiler/cuda/Templates.new ${generated}/compiler/cuda/Templates.inc
     ONLY_IF_DIFFERENT)
target_include_directories(quadrel_cuda_compiler SYSTEM PRIVATE ${generated})
