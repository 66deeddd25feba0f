// The `kiln` program: finds the command, checks its operands, and turns a failure into a message and an exit code.
#include "cli/commands.h"
#include "compiler/kiln.h"
#include "ir/system.h"

#include <stdio.h>
#include <string.h>

typedef enum { TAKES_NOTHING, TAKES_MODEL, TAKES_MODEL_AND_INPUTS } Operands;

typedef struct {
    const char *name;
    int (*run)(Context *context, const Options *options);
    Operands operands;
    const char *usage, *summary, *example;
} Command;

// clang-format off
static const Command commands[] = {
    {"compile", command_compile, TAKES_MODEL, "MODEL -o DIR",
     "Write a model's shaders, plans and C header",
     "models/upscaler.json -o out --profile portable,matrix"},
    {"run", command_run, TAKES_MODEL_AND_INPUTS, "MODEL INPUT... -o OUTPUT",
     "Run a model on images, and score it if a capture has targets",
     "network.onnx photo.png -o big.png"},
    {"verify", command_verify, TAKES_MODEL_AND_INPUTS, "MODEL|DIR [INPUT...]",
     "Check the kernels against the CPU interpreter",
     "models/upscaler.json --size 37x23 --display 74x46 --frames 4"},
    {"bench", command_bench, TAKES_MODEL, "MODEL --size WxH",
     "Time the kernels on a device",
     "models/upscaler.json --size 1920x1080 --display 3840x2160"},
    {"tune", command_tune, TAKES_MODEL, "MODEL --size WxH -o SCHEDULE",
     "Search for the fastest schedule on a device",
     "network.onnx --size 1920x1080 -o my_gpu.json"},
    {"play", command_play, TAKES_MODEL_AND_INPUTS, "PLAN WIDTH HEIGHT DISPLAY_WIDTH DISPLAY_HEIGHT",
     "Time one compiled plan, as a runner for 'tune' does",
     "out/upscaler/fp16/plan.json 1920 1080 3840 2160"},
    {"inspect", command_inspect, TAKES_MODEL, "MODEL",
     "Show the kernels, with their arithmetic and memory traffic",
     "models/upscaler.json --size 1280x720 --profile fp16"},
    {"expand", command_expand, TAKES_MODEL, "MODEL -o DIR",
     "Write any model as editable JSON, pixel functions and weights",
     "network.onnx -o editable"},
    {"decode", command_decode, TAKES_MODEL_AND_INPUTS, "MODEL CAPTURE -o DIR",
     "Write a capture's frames as the tensors that a model is given, for training",
     "models/upscaler.json capture/manifest.json -o frames --frames 8"},
    {"devices", command_devices, TAKES_NOTHING, "",
     "List the Vulkan devices and the profiles that they can run",
     ""},
};
// clang-format on

typedef struct {
    int count;
    char **arguments;
    Options options;
    int exit_code;
} Invocation;

static void print_overview(FILE *stream) {
    fputs("Kiln compiles small image networks into fused compute kernels.\n\n"
          "Usage: kiln COMMAND [ARGUMENTS]\n\n",
          stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs("\nMODEL is a .json or .onnx file. 'kiln COMMAND --help' lists a command's options, and\n"
          "'kiln --version' prints the version. Exit codes: 0 success, 1 a failed check, 2 bad input.\n",
          stream);
}

static void print_help(Context *context, const Command *command) {
    Text options = {context};
    options_describe(&options, command->name);
    printf("%s.\n\nUsage: kiln %s %s\n\n%s\nExample:\n  kiln %s %s\n", command->summary, command->name, command->usage,
           options.data, command->name, command->example);
}

static const Command *find_command(Context *context, const char *name) {
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    fail(context, NOWHERE, "unknown command '%s'; see 'kiln --help'", name);
}

static void check_operands(Context *context, const Command *command, const Options *options) {
    if (command->operands != TAKES_NOTHING && !options->model)
        fail(context, NOWHERE, "no model given; usage: kiln %s %s", command->name, command->usage);
    const char *extra = command->operands == TAKES_NOTHING                          ? options->model
                        : command->operands == TAKES_MODEL && options->inputs.count ? options->inputs.items[0]
                                                                                    : NULL;
    if (extra)
        fail(context, NOWHERE, "unexpected argument '%s'; usage: kiln %s %s", extra, command->name, command->usage);
}

static void run_command(Context *context, Invocation *invocation, StringList words) {
    const Command *command = find_command(context, words.items[1]);
    invocation->options = options_parse(context, words.count - 1, words.items + 1);
    invocation->options.program = words.items[0];
    if (invocation->options.help) {
        print_help(context, command);
        return;
    }
    check_operands(context, command, &invocation->options);
    invocation->exit_code = command->run(context, &invocation->options);
}

static void invoke(Context *context, void *argument) {
    Invocation *invocation = argument;
    StringList words = program_begin(context, invocation->count, invocation->arguments);
    const char *first = words.count > 1 ? words.items[1] : NULL;
    if (!first) {
        print_overview(stderr);
        invocation->exit_code = EXIT_BAD_INPUT;
    } else if (!strcmp(first, "help") && words.count > 2) {
        print_help(context, find_command(context, words.items[2]));
    } else if (!strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help")) {
        print_overview(stdout);
    } else if (!strcmp(first, "--version")) {
        puts("kiln " KILN_VERSION);
    } else {
        run_command(context, invocation, words);
    }
}

int main(int count, char **arguments) {
    Context *context = context_create();
    if (!context) {
        fputs("error: out of memory\n", stderr);
        return EXIT_BAD_INPUT;
    }
    Invocation invocation = {count, arguments};
    bool finished = context_try(context, invoke, &invocation);
    const Text *dump = invocation.options.dump;
    if (dump && dump->length)
        fputs(dump->data, invocation.options.json || invocation.options.graph ? stderr : stdout);
    if (!finished)
        fprintf(stderr, "%s\n", context_error(context));
    context_destroy(context);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        perror("error: cannot write the result");
        return EXIT_BAD_INPUT;
    }
    return finished ? invocation.exit_code : EXIT_BAD_INPUT;
}
