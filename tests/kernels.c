#include "tests/kernels.h"

#include "cli/checker.h"
#include "tests/model_text.h"

Graph *seeded_model(Context *context, int channels, const char *members, const char *layers) {
    return import_model_text(
        context, NULL,
        arena_printf(context,
                     "{'version': 1, 'weights': {'seed': 3}, 'inputs': [{'name': 'x', 'channels': %d}],"
                     " %s 'layers': [%s], 'outputs': [{'name': 'y'}]}",
                     channels, members, layers));
}

CompileOptions scheduled(Context *context, const Profile *profile, const char *kernels) {
    if (!kernels)
        return (CompileOptions){profile};
    const char *text = double_quoted(context, arena_printf(context, "{'kiln_schedule': 1, 'kernels': [%s]}", kernels));
    return (CompileOptions){profile, write_text(context, temporary_folder(context), "schedule.json", text)};
}

Program *compile_with(Context *context, const Graph *graph, const char *profile, const char *kernels) {
    CompileOptions options = scheduled(context, profile_named(profile), kernels);
    return compile_graph(context, graph, &options);
}

void assert_verifies(Context *context, const Program *program) {
    Context *scratch = context_child(context);
    Device *device = device_open(scratch, DEVICE_DEFAULT, true);
    if (program->plan.requirements.vendor_id && !device_supports(device, profile_named(program->plan.profile)))
        skip();
    Check check = {program->imported, program, device, .frames = 3 + graph_longest_age(program->imported)};
    const Dimensions sizes[] = {{71, 43}, {71, 43}, {3, 2}};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        APPEND(scratch, check.sizes, sizes[i]);
    Verdict verdict = check_program(scratch, &check);
    if (verdict.failures.count)
        fail_test("%s\nunder %s", verdict.failures.items[0], program->schedule_json);
    context_destroy(scratch);
}

int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (text = strstr(text, part); text; text = strstr(text + 1, part))
        count++;
    return count;
}
