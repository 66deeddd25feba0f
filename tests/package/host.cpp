// A C++ host of both installed libraries, in the locale that the environment names: host MODEL FOLDER
#include "kiln.h"
#include "kiln_runtime.h"

#include <clocale>
#include <cstdlib>
#include <iostream>

// Names that the compiler uses inside.
extern "C" {
int fail, emit, evaluate, file_read, json_parse;
}

int main(int count, char **arguments) {
    if (count != 3 || !std::setlocale(LC_ALL, "") || *std::localeconv()->decimal_point != ',') {
        std::cerr << "needs a model, a folder and a locale with a decimal comma\n";
        return 2;
    }
    const char *targets[] = {"spirv", "glsl", "hlsl", "msl", "unity", "torch"};
    kiln_compile_info info = {};
    info.model = arguments[1];
    info.targets = targets;
    info.target_count = sizeof targets / sizeof *targets;
    kiln_compilation *compilation = kiln_compile(&info);
    bool works = kiln_compilation_write(compilation, arguments[2]) && kiln_mip_bias(compilation->plans[0], 1, 4) < 0;
    if (compilation->error)
        std::cerr << compilation->error << "\n";
    kiln_compilation_destroy(compilation);
    return works ? 0 : 1;
}
