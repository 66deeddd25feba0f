# Two models with a source file each, to see what is rebuilt. check.sh writes those files.
cmake_minimum_required(VERSION 3.21)
project(KilnCheck C CXX)
find_package(Kiln 0.1 REQUIRED)

kiln_add_model(first MODEL "my art/first.json" PROFILES portable)
kiln_add_model(second MODEL "my art/second.json" PROFILES portable fp16 TARGETS hlsl msl WEIGHTS external
  OUTPUT_DIRECTORY "shaders out" OPTIONS --range 0:2)
add_library(game SHARED first.c second.cpp)
target_link_libraries(game PRIVATE first second)

if(NOT CMAKE_CROSSCOMPILING)
  add_library(editor MODULE editor.c)
  target_link_libraries(editor PRIVATE Kiln::compiler -Wl,-z,defs)
endif()
