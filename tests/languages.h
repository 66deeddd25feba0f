// Checks a model against the interpreter in any of the languages that Kiln writes, each on what can run it here.
#ifndef KILN_TESTS_LANGUAGES_H
#define KILN_TESTS_LANGUAGES_H

#include "cli/checker.h"

typedef enum {
    LANGUAGE_IR,    // the Kernel IR, on tests/simulator
    LANGUAGE_GLSL,  // as SPIR-V. Another family's subgroups and matrices are emulated
    LANGUAGE_HLSL,  // through glslang
    LANGUAGE_UNITY, // likewise
    LANGUAGE_MSL,   // on tests/metal
} Language;
#define LANGUAGE_WORDS "ir glsl hlsl unity msl"

const char *language_name(Language language);
// Skips the test unless this machine can run the language.
void need_language(Context *context, Language language);
// The named profile, within what the device can emulate of it.
Profile language_profile(Language language, const char *name, const Device *device);
// Compiles the graph of `check`, which has its device and sizes too, and makes it play in the language.
void language_attach(Context *context, Language language, CompileOptions options, Check *check);
// The first output of one frame, after that.
const Tensor *language_play(Context *context, const Check *check, const PlayerFrame *frame);
// Attaches and checks. Fails at any difference.
void check_language(Context *context, Language language, CompileOptions options, Check check);

#endif
