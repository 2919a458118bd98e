# quadrel_embed_page(<target> <name>) lets a target include "report/pages/<name>.inc": a string
# literal of report/pages/<name>.html, with its style sheets and scripts in place.
#
# The build runs this same file as a script to write the literal.

if(CMAKE_SCRIPT_MODE_FILE)
  get_filename_component(folder ${PAGE} DIRECTORY)
  file(READ ${PAGE} html)
  function(inline pattern element)
    string(REGEX MATCHALL "${pattern}" tags "${html}")
    foreach(tag ${tags})
      string(REGEX REPLACE "${pattern}" "\\1" name "${tag}")
      file(READ ${folder}/${name} text)
      string(REPLACE "${tag}" "<${element}>\n${text}</${element}>" html "${html}")
    endforeach()
    set(html "${html}" PARENT_SCOPE)
  endfunction()
  inline("<link rel=\"stylesheet\" href=\"([a-z.]+)\">" style)
  inline("<script src=\"([a-z.]+)\"></script>" script)
  file(WRITE ${LITERAL} "R\"page(${html})page\"\n")
  return()
endif()

function(quadrel_embed_page target name)
  set(literal ${PROJECT_BINARY_DIR}/generated/report/pages/${name}.inc)
  file(GLOB assets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/report/pages/*.css ${PROJECT_SOURCE_DIR}/report/pages/*.js)
  set(page ${PROJECT_SOURCE_DIR}/report/pages/${name}.html)
  add_custom_command(
    OUTPUT ${literal}
    COMMAND ${CMAKE_COMMAND} -DPAGE=${page} -DLITERAL=${literal} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${page} ${assets} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  # As one of the target's sources, it would wait for every library that the target links.
  add_custom_target(page_${name} DEPENDS ${literal})
  add_dependencies(${target} page_${name})
  target_include_directories(${target} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
