# find_package(Kiln). docs/build-integration.md describes these targets and kiln_add_model().
if(CMAKE_VERSION VERSION_LESS 3.21) # the first in which every generator reads depfiles
  set(Kiln_FOUND FALSE)
  set(Kiln_NOT_FOUND_MESSAGE "Kiln needs CMake 3.21 or later")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21...3.25)

get_filename_component(Kiln_PREFIX "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(Kiln_PREFIX "${Kiln_PREFIX}/../../.." ABSOLUTE)
set(Kiln_MODELS_DIR "${Kiln_PREFIX}/share/kiln/models")
set(Kiln_EXAMPLES_DIR "${Kiln_PREFIX}/share/kiln/examples")

if(NOT TARGET Kiln::kiln)
  add_executable(Kiln::kiln IMPORTED GLOBAL)
  set_target_properties(Kiln::kiln PROPERTIES IMPORTED_LOCATION "${Kiln_PREFIX}/bin/kiln")

  add_library(Kiln::compiler SHARED IMPORTED GLOBAL)
  set_target_properties(Kiln::compiler PROPERTIES
    IMPORTED_LOCATION "${Kiln_PREFIX}/lib/libkiln.so"
    INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/include/kiln")

  add_library(Kiln::vulkan SHARED IMPORTED GLOBAL)
  set_target_properties(Kiln::vulkan PROPERTIES
    IMPORTED_LOCATION "${Kiln_PREFIX}/lib/kiln/vulkan/libvulkan.so.1"
    INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/lib/kiln/vulkan/include")

  if(CMAKE_CROSSCOMPILING)
    enable_language(C)
    string(REGEX REPLACE "[][*?]" "[\\0]" Kiln_PREFIX_PATTERN "${Kiln_PREFIX}")
    file(GLOB Kiln_RUNTIME_SOURCES "${Kiln_PREFIX_PATTERN}/share/kiln/runtime/*.c")
    add_library(kiln_runtime STATIC EXCLUDE_FROM_ALL ${Kiln_RUNTIME_SOURCES})
    target_compile_features(kiln_runtime PRIVATE c_std_11)
    target_include_directories(kiln_runtime
      PUBLIC "${Kiln_PREFIX}/include/kiln" PRIVATE "${Kiln_PREFIX}/lib/kiln/vulkan/include")
    set_target_properties(kiln_runtime PROPERTIES POSITION_INDEPENDENT_CODE ON)
    add_library(Kiln::runtime ALIAS kiln_runtime)
  else()
    add_library(Kiln::runtime STATIC IMPORTED GLOBAL)
    set_target_properties(Kiln::runtime PROPERTIES
      IMPORTED_LOCATION "${Kiln_PREFIX}/lib/libkiln_runtime.a"
      INTERFACE_INCLUDE_DIRECTORIES "${Kiln_PREFIX}/include/kiln")
  endif()
endif()

# Sets `quoted` to the word as Kiln's shell must be given it: cmd.exe on Windows, and sh elsewhere.
function(kiln_quote word)
  if(CMAKE_HOST_WIN32)
    set(quoted "\"${word}\"" PARENT_SCOPE)
  else()
    string(REPLACE "'" "'\\''" word "${word}")
    set(quoted "'${word}'" PARENT_SCOPE)
  endif()
endfunction()

# Appends --dxc and --metal to `arguments`, for the targets that have a compiler here.
function(kiln_find_shader_compilers targets)
  if("hlsl" IN_LIST targets)
    find_program(KILN_DXC dxc HINTS ENV VULKAN_SDK PATH_SUFFIXES bin DOC "Compiles Kiln's HLSL; OFF for none")
    if(KILN_DXC)
      kiln_quote("${KILN_DXC}")
      list(APPEND arguments --dxc "${quoted}")
      list(APPEND programs "${KILN_DXC}")
    endif()
  endif()
  if("msl" IN_LIST targets)
    find_program(KILN_XCRUN xcrun DOC "Runs Apple's compiler on Kiln's MSL; OFF for none")
    set(KILN_METAL_SDK macosx CACHE STRING "The SDK that Kiln's MSL is compiled for")
    if(KILN_XCRUN)
      # xcrun is there even when the Metal toolchain is not.
      execute_process(COMMAND "${KILN_XCRUN}" -sdk "${KILN_METAL_SDK}" metal --version
        RESULT_VARIABLE missing OUTPUT_QUIET ERROR_QUIET)
      if(NOT missing)
        kiln_quote("${KILN_XCRUN}")
        set(xcrun "${quoted}")
        kiln_quote("${KILN_METAL_SDK}") # a name or a path
        list(APPEND arguments --metal "${xcrun} -sdk ${quoted} metal")
      endif()
    endif()
  endif()
  set(arguments "${arguments}" PARENT_SCOPE)
  set(programs "${programs}" PARENT_SCOPE)
endfunction()

function(kiln_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MODEL;WEIGHTS;OUTPUT_DIRECTORY" "TARGETS;PROFILES;SCHEDULES;OPTIONS")
  if(NOT DEFINED arg_MODEL AND arg_UNPARSED_ARGUMENTS)
    list(POP_FRONT arg_UNPARSED_ARGUMENTS arg_MODEL)
  endif()
  if(NOT DEFINED arg_MODEL)
    message(FATAL_ERROR "kiln_add_model(${target}) needs MODEL and a .json or .onnx file")
  elseif(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kiln_add_model(${target}) does not understand: ${arg_UNPARSED_ARGUMENTS}")
  elseif(DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "kiln_add_model(${target}) has no value for: ${arg_KEYWORDS_MISSING_VALUES}")
  endif()
  if(NOT DEFINED arg_TARGETS)
    set(arg_TARGETS spirv glsl)
  endif()
  if(NOT DEFINED arg_OUTPUT_DIRECTORY)
    set(arg_OUTPUT_DIRECTORY "kiln/${target}")
  endif()
  string(REPLACE "," ";" arg_TARGETS "${arg_TARGETS}")
  cmake_path(ABSOLUTE_PATH arg_MODEL NORMALIZE OUTPUT_VARIABLE model)
  cmake_path(ABSOLUTE_PATH arg_OUTPUT_DIRECTORY BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" NORMALIZE
    OUTPUT_VARIABLE folder)
  cmake_path(GET model STEM LAST_ONLY name)

  list(JOIN arg_TARGETS "," targets)
  set(arguments --target "${targets}")
  foreach(profile IN LISTS arg_PROFILES)
    list(APPEND arguments --profile "${profile}")
  endforeach()
  set(schedules "")
  foreach(schedule IN LISTS arg_SCHEDULES)
    cmake_path(ABSOLUTE_PATH schedule NORMALIZE)
    list(APPEND schedules "${schedule}")
    list(APPEND arguments --schedule "${schedule}")
  endforeach()
  if(DEFINED arg_WEIGHTS)
    list(APPEND arguments --weights "${arg_WEIGHTS}")
  endif()
  set(programs "$<TARGET_FILE:Kiln::kiln>")
  kiln_find_shader_compilers("${arg_TARGETS}")

  set(products "${folder}/${name}.kiln.json")
  if("spirv" IN_LIST arg_TARGETS)
    list(APPEND products "${folder}/${name}.h")
  endif()
  if("hlsl" IN_LIST arg_TARGETS OR "msl" IN_LIST arg_TARGETS)
    list(APPEND products "${folder}/${name}.plans.h")
  endif()

  # Kiln leaves unchanged files alone, so for Make only a stamp can say that the command has run.
  set(stamp "${CMAKE_CURRENT_BINARY_DIR}/kiln/${target}.stamp")
  file(MAKE_DIRECTORY "${folder}")
  if(CMAKE_GENERATOR MATCHES "Makefiles")
    # Make does not miss a byproduct that has been deleted. It does miss an input, whose rule may do nothing.
    foreach(product IN LISTS products)
      add_custom_command(OUTPUT "${product}" COMMAND "${CMAKE_COMMAND}" -E true COMMENT "")
    endforeach()
    set(role DEPENDS)
  else()
    set(role BYPRODUCTS)
  endif()
  add_custom_command(OUTPUT "${stamp}" ${role} ${products}
    COMMAND Kiln::kiln compile "${model}" -o "${folder}" ${arguments} ${arg_OPTIONS}
      --quiet --depfile "${stamp}.d" --depfile-target "${stamp}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${stamp}"
    DEPENDS "${model}" ${schedules} ${programs}
    DEPFILE "${stamp}.d"
    COMMENT "Compiling model ${name}" VERBATIM)
  add_custom_target(${target}_compile ALL DEPENDS "${stamp}")

  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_compile)
  target_include_directories(${target} INTERFACE "${folder}")
  target_link_libraries(${target} INTERFACE Kiln::runtime)
  set_target_properties(${target} PROPERTIES KILN_OUTPUT_DIRECTORY "${folder}")
endfunction()

cmake_policy(POP)
