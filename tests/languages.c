// Compiles for a language, and finds something to run it on.
#include "tests/languages.h"

#include "backends/spirv.h"
#include "tests/emulate_subgroups.h"
#include "tests/metal/check.h"
#include "tests/simulator/simulator.h"
#include "tests/support.h"

const char *language_name(Language language) {
    static const char *const names[] = {"ir", "glsl", "hlsl", "unity", "msl"};
    return names[language];
}

void need_language(Context *context, Language language) {
    if (language == LANGUAGE_MSL)
        metal_need_clang(context);
    if ((language == LANGUAGE_HLSL || language == LANGUAGE_UNITY) && !spirv_reads_hlsl())
        skip();
}

static bool is_emulated(Language language, const char *profile, const Device *device) {
    return language == LANGUAGE_GLSL && profile_has_matrix(profile_named(profile)) &&
           !device_supports(device, profile_named(profile));
}

Profile language_profile(Language language, const char *name, const Device *device) {
    return is_emulated(language, name, device) ? emulated_profile(name, device) : *profile_named(name);
}

void language_attach(Context *context, Language language, CompileOptions options, Check *check) {
    if (language == LANGUAGE_MSL) {
        MetalCheck *metal = NEW(context, MetalCheck, 1);
        *metal = metal_compile(context, check->graph, options);
        check->program = metal->check.program;
        metal_attach(context, metal, check);
        return;
    }
    Target target = language == LANGUAGE_HLSL ? TARGET_HLSL : language == LANGUAGE_UNITY ? TARGET_UNITY : TARGET_GLSL;
    options.targets = TARGET_BIT(target);
    options.skip_spirv = language != LANGUAGE_GLSL;
    Program *program = compile_graph(context, check->graph, &options);
    check->program = program;
    if (language == LANGUAGE_IR)
        simulator_attach(context, check, simulator_kernels(context, program));
    else if (target != TARGET_GLSL)
        program_translate_hlsl(context, program, target);
    else if (is_emulated(language, options.profile->name, check->device))
        emulate_subgroups(context, program, options.profile);
}

const Tensor *language_play(Context *context, const Check *check, const PlayerFrame *frame) {
    if (check->play)
        return check->play(check->user, context, frame);
    Player *player = player_create(context, check->device, &check->program->plan, (PlayerOptions){frame->size, true});
    player_run(player, frame);
    return player_output(player, 0);
}

void check_language(Context *context, Language language, CompileOptions options, Check check) {
    language_attach(context, language, options, &check);
    Verdict verdict = check_program(context, &check);
    Text report = {context};
    for (int i = 0; i < verdict.failures.count; i++)
        text_printf(&report, "\n    %s", verdict.failures.items[i]);
    if (report.length)
        fail(context, NOWHERE, "%s for %s differs from the interpreter:%s", language_name(language),
             options.profile->name, report.data);
}
