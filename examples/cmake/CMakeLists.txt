# Compiles the upscaler as part of the build, and plays it from minimal_host.c.
#     cmake -S . -B build -DCMAKE_PREFIX_PATH=KILN_PREFIX && cmake --build build && build/upscale
cmake_minimum_required(VERSION 3.21)
project(KilnExample C)

find_package(Kiln REQUIRED)

kiln_add_model(upscaler MODEL "${Kiln_MODELS_DIR}/upscaler.json")

add_executable(upscale "${Kiln_EXAMPLES_DIR}/minimal_host.c" "${Kiln_EXAMPLES_DIR}/headless.c")
target_compile_features(upscale PRIVATE c_std_11)
# An engine has a Vulkan of its own in place of Kiln::vulkan.
target_link_libraries(upscale PRIVATE upscaler Kiln::vulkan m)
